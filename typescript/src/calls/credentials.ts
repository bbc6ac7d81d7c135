/** Finds well-known kinds of credential in text by their issuers' formats. Prose about keys matches none. */
import { createBase58check } from "@scure/base";
import { wordlist } from "@scure/bip39/wordlists/english.js";
import credentials from "../generated/credentials.json" with { type: "json" };
import { sha256 } from "../signing/keys.js";
import { readings } from "./readings.js";

const { kinds, walletKey, recoveryPhrase } = credentials;
const PLACEHOLDER = new RegExp(credentials.placeholder);
const PHRASE_LENGTHS = [12, 15, 18, 21, 24];
const SHORTEST_PHRASE = 12;
let wordNumbers: Map<string, number> | undefined;

/** The start must begin a word, so that "task-..." is not taken for a key that starts with "sk-". */
function matches(text: string, start: string, rest: string): boolean {
  if (!text.includes(start)) return false;
  const literal = start.replace(/[.+]/g, "\\$&");
  const afterSeparator = credentials.separators.patterns.map((each) => `|(?<=${each}${literal})`).join("");
  const pattern = new RegExp(`${literal}(?:(?<![A-Za-z0-9]${literal})${afterSeparator})${rest}`, "g");
  for (const [found] of text.matchAll(pattern)) {
    if (!PLACEHOLDER.test(found)) return true;
  }
  return false;
}

function hasChecksum(base58: string): boolean {
  try {
    return Boolean(createBase58check(sha256).decode(base58));
  } catch {
    return false;
  }
}

/** Checks BIP 39's checksum: the last bit for every three words repeats the start of the others' SHA-256. */
function isMnemonic(numbers: number[]): boolean {
  const checkBits = numbers.length / 3;
  const bits = numbers.reduce((sum, number) => (sum << 11n) | BigInt(number), 0n);
  const entropy = Buffer.from((bits >> BigInt(checkBits)).toString(16).padStart(checkBits * 8, "0"), "hex");
  return sha256(entropy).readUInt8() >> (8 - checkBits) === Number(BigInt.asUintN(checkBits, bits));
}

/**
 * Whether some of a run's words are a recovery phrase. In a long stretch of BIP 39's words, some would be by chance.
 * Source code is full of those words too, so they count only where the same marks stand between all twelve.
 */
function holdsPhrase(run: string): boolean {
  const words = run.split(/[^a-z]+/);
  const marks = (run.match(/[^a-z]+/g) ?? []).map((gap) => gap.replace(/[0-9, \t\r\n]/g, ""));
  wordNumbers ??= new Map(wordlist.map((word, number) => [word, number]));
  const numbers = words.map((word) => wordNumbers?.get(word) ?? -1);
  const stretches: number[][] = [];
  for (let end = 1, listed = 0; end <= numbers.length; end++) {
    listed = numbers[end - 1] === -1 ? 0 : listed + 1;
    const start = end - SHORTEST_PHRASE;
    if (listed < SHORTEST_PHRASE || new Set(numbers.slice(start, end)).size < SHORTEST_PHRASE - 3) continue;
    if (new Set(marks.slice(start, end - 1)).size > 1) continue;
    // Words in alphabetical order are from a glossary, and not from a wallet.
    if (words.slice(start, end).sort().join() === words.slice(start, end).join()) continue;
    const last = stretches.at(-1);
    if (last?.at(-1) === start - 1) last.push(start);
    else stretches.push([start]);
  }
  const starts = stretches.filter(({ length }) => length <= recoveryPhrase.mostWords - SHORTEST_PHRASE + 1).flat();
  return starts.some((start) =>
    PHRASE_LENGTHS.map((length) => numbers.slice(start, start + length)).some(
      (phrase) => PHRASE_LENGTHS.includes(phrase.length) && !phrase.includes(-1) && isMnemonic(phrase),
    ),
  );
}

/** Yields each long run of short words. One pattern for a whole run would overflow the stack on a long text. */
function* runsOfWords(text: string): Generator<string> {
  const start = /(?<![a-z])(?:[a-z]{3,8}[^a-z]{1,24}){11}[a-z]{3,8}(?![a-z])/g;
  const more = /(?:[^a-z]{1,24}[a-z]{3,8}(?![a-z])){1,1000}/y;
  for (let found = start.exec(text); found; found = start.exec(text)) {
    more.lastIndex = start.lastIndex;
    while (more.test(text)) start.lastIndex = more.lastIndex;
    yield text.slice(found.index, start.lastIndex);
  }
}

function credentialIn(text: string): string | undefined {
  const found = kinds.find(({ starts, rest }) => starts.some((start) => matches(text, start, rest)));
  if (found) return found.kind;
  for (const [key] of text.matchAll(new RegExp(walletKey.pattern, "g"))) if (hasChecksum(key)) return walletKey.kind;
  for (const run of runsOfWords(text.toLowerCase())) {
    // Several phrases, each on a line or in a cell of its own, would pass for one long list.
    if ([...new Set([run, ...run.split(/[\n\t]/)])].some(holdsPhrase)) return recoveryPhrase.kind;
  }
  return undefined;
}

/** Returns the kind of credential that the text holds, as it is or in base64. */
export function findCredential(text: string): string | undefined {
  for (const reading of readings(text)) {
    const kind = credentialIn(reading);
    if (kind) return kind;
  }
  return undefined;
}
