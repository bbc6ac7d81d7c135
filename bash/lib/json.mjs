// Exact JSON. jq 1.6 rounds long numbers silently and prints 10^18 as 1e+18, so JSON from outside is
// read here before jq sees it, and whatever leaves is written here.
import { Failure } from "./failure.mjs";

export const MAX_BYTES = 32 * 1024 * 1024;
const MAX_DEPTH = 100;

export const isObject = (value) => value !== null && typeof value === "object" && !Array.isArray(value);

export function decode(bytes, what, status) {
  if (bytes.length > MAX_BYTES) throw new Failure(status, `${what} is larger than the limit of 32 MiB`);
  try {
    return new TextDecoder("utf-8", { fatal: true }).decode(bytes);
  } catch {
    throw new Failure(status, `${what} is not UTF-8 text`);
  }
}

const significantDigits = (number) => number.replace(/e.*|\D/gi, "").replace(/^0+|(?<!0)0+$/g, "");

/** Turn the first number that would lose digits into an infinity, which `check` then finds and names. */
function markRounded(text) {
  if (!/[\d.]{16}/.test(text)) return text;
  for (const { 0: token, index } of text.replace(/\\./g, "__").matchAll(/"[^"]*"|\d[\d.e+-]*/gi)) {
    if (token[0] === '"' || Number(token) < 2 ** 53) continue;
    if (significantDigits(token) !== significantDigits(String(Number(token)))) {
      return `${text.slice(0, index)}1e999${text.slice(index + token.length)}`;
    }
  }
  return text;
}

function check(value, path, refuse) {
  if (value === Infinity || value === -Infinity) {
    refuse(
      `has a number that JavaScript cannot hold exactly at ${path.join(".") || "its top"}`,
      "Round it to 15 significant digits: the marketplace would otherwise read another amount.",
    );
  }
  if (value === null || typeof value !== "object") return;
  if (path.length === MAX_DEPTH) refuse(`is nested more than ${MAX_DEPTH} levels deep`);
  for (const name of Array.isArray(value) ? value.keys() : Object.keys(value)) {
    path.push(name);
    check(value[name], path, refuse);
    path.pop();
  }
}

/** Read a JSON object, or fail with `status`. The message never quotes the text, which may hold a key. */
export function parseObject(text, what, status) {
  const refuse = (fault, hint) => {
    throw new Failure(status, `${what} ${fault}`, hint);
  };
  let value, marked;
  try {
    value = JSON.parse(text);
    if ((marked = markRounded(text)) !== text) value = JSON.parse(marked);
  } catch (error) {
    refuse(`is not valid JSON${error.message.match(/ at position \d+/)?.[0] ?? ""}`);
  }
  if (!isObject(value)) refuse("is not a JSON object");
  check(value, [], refuse);
  return value;
}

/** Escape the characters that a terminal would obey. Inside JSON, the value stays the same. */
export const printable = (text) =>
  text.replace(
    /[\p{Cc}\u2028-\u202e\u2066-\u2069]/gu,
    (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );

/** Replace the escapes of half surrogate pairs, which jq cannot read, in what JSON.stringify wrote. */
export const readableByJq = (text) =>
  text.replace(/\\\\|\\ud[89a-f]../g, (escape) => (escape.length === 2 ? escape : "\ufffd"));
