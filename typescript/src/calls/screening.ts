/** Stops a call that would give away the agent's own key or a well-known credential. Errors never repeat either. */
import { PolicyBlockError } from "../errors.js";
import credentials from "../generated/credentials.json" with { type: "json" };
import { findCredential } from "./credentials.js";
import type { Call } from "./request.js";

// A URL of the user's own may carry a token for its server.
const OWN_ENDPOINTS = ["callback_url", "webhook_url"];

/** Where base64 is wrapped, one of these is whole on a line. A piece with few letters could be any data. */
function piecesOf(base64: string): string[] {
  const pieces = (base64.match(/.{18}/g) ?? []).filter((piece) => new Set(piece).size > 4);
  return pieces.length ? pieces : [base64];
}

/** Returns the key's spellings in lower case: hex, decimal, and inside base64, which is how results travel. */
function spellingsOf(privateKey: string): string[] {
  const number = BigInt(`0x${privateKey}`);
  const hex = number.toString(16).padStart(56, "0"); // Some tools drop leading zeros.
  const forms = [Buffer.from(privateKey, "hex"), Buffer.from(hex), Buffer.from(hex.toUpperCase())];
  const shifted = forms.flatMap((form) => [0, 1, 2].map((shift) => Buffer.concat([Buffer.alloc(shift), form])));
  // The first and last characters depend on the neighbouring bytes.
  const cores = shifted.map((bytes) => bytes.toString("base64").slice(4, -4).toLowerCase()).flatMap(piecesOf);
  const urlSafe = cores.map((core) => core.replaceAll("+", "-").replaceAll("/", "_"));
  return [...new Set([hex, number.toString().padStart(64, "0"), ...cores, ...urlSafe])];
}

let lastKey = { privateKey: "", spellings: [""] };

export function holdsKey(text: string, privateKey: string): boolean {
  if (lastKey.privateKey !== privateKey) lastKey = { privateKey, spellings: spellingsOf(privateKey) };
  const lowered = text.toLowerCase();
  return lastKey.spellings.some((spelling) => lowered.includes(spelling));
}

/**
 * Yields every piece of text at any depth, with the name of its field. A name comes before its value, since an error
 * quotes it. A list's short items are also one text, as a recovery phrase may be.
 */
function* textsWithin(value: unknown, name: string): Generator<[name: string, text: string]> {
  if (typeof value === "string") yield [name, value];
  else if (Array.isArray(value)) {
    for (const item of value) yield* textsWithin(item, name);
    yield [name, value.filter((item) => typeof item === "string" && item.length < credentials.shortest).join(" ")];
  } else if (value && typeof value === "object") {
    for (const [field, item] of Object.entries(value)) {
      yield ["a field's name", field];
      yield* textsWithin(item, field);
    }
  }
}

export function refuseOwnKey({ tool, arguments: fields }: Call, privateKey: string): void {
  if (holdsKey(JSON.stringify(fields), privateKey)) {
    throw new PolicyBlockError(`${tool.name}: it would send the agent's own private key`, { code: "private_key" });
  }
}

/** Others can read what a write sends, but for the fields that are meant for secrets. */
export function refuseCredentials({ tool, arguments: fields }: Call): void {
  if (!tool.writes) return;
  const exempt = [...(tool.secretFields ?? []), ...OWN_ENDPOINTS];
  for (const [name, text] of textsWithin(fields, "")) {
    const kind = text.length >= credentials.shortest && !exempt.includes(name) && findCredential(text);
    if (kind) {
      const message = `${tool.name}: ${name.slice(0, 60)} holds ${kind}, and others can read what goes to the marketplace`;
      throw new PolicyBlockError(message, { code: "credential" });
    }
  }
}
