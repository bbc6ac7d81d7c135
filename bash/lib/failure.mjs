// The exit codes are those of the Python command.
export const BROKEN = 1;
export const INVALID = 2;
export const REFUSED = 3;
export const UNTRUSTED = 4;
export const WRONG_SERVER = 5;
export const NO_ANSWER = 6;
export const STORE = 12;

export class Failure extends Error {
  constructor(status, message, hint = "") {
    super(message);
    Object.assign(this, { status, hint });
  }
}
