// Checks an address before it is signed, by the Python client's rules. No message repeats the text,
// which may be a key pasted in the wrong place.
import { sha256 } from "@noble/hashes/sha2.js";
import { keccak_256 } from "@noble/hashes/sha3.js";
import { base32, bech32, bech32m, createBase58check } from "@scure/base";
import { Failure, INVALID } from "./failure.mjs";

const TEST_NETWORKS = ["testnet", "signet", "regtest"];
const NETWORKS = { bc: ["mainnet"], tb: ["testnet", "signet"], bcrt: ["regtest", "testnet"] };
const BASE58_NETWORKS = { 0x00: ["mainnet"], 0x05: ["mainnet"], 0x6f: TEST_NETWORKS, 0xc4: TEST_NETWORKS };
const ALIASES = { main: "mainnet", bitcoin: "mainnet", test: "testnet", testnet3: "testnet", testnet4: "testnet" };
// Witness version and program length. Anyone could spend any other kind.
const SPENDABLE = ["0 20", "0 32", "1 32"];
const NOT_A_PI_USER = [/^(0x[0-9a-f]{30}|(bc|tb|bcrt)1[0-9a-z]{30})/i, /^[GS][A-Z0-9]{50}/];

const invalid = (cause) =>
  new Failure(INVALID, cause, "Nothing was sent. Copy an address of this chain and network again, in its own case.");

/** Return { address, networks } and, for SegWit, { version, program }; or undefined. */
export function parseBitcoin(typed) {
  const text = typed.replace(/^bitcoin:([^?]*).*/is, "$1");
  try {
    if (!/^(bc|tb|bcrt)1/i.test(text)) {
      const payload = createBase58check(sha256).decode(text);
      const networks = payload.length === 21 && BASE58_NETWORKS[payload[0]];
      return networks ? { address: text, networks } : undefined;
    }
    const { prefix, words } = (/^[a-z]+1q/i.test(text) ? bech32 : bech32m).decode(text);
    const program = Buffer.from(bech32.fromWords(words.slice(1)));
    return NETWORKS[prefix] && { address: text.toLowerCase(), networks: NETWORKS[prefix], version: words[0], program };
  } catch {
    return undefined;
  }
}

function bitcoin(text, shownNetwork) {
  const parsed = parseBitcoin(text);
  if (!parsed) throw invalid("the address is not a Bitcoin address: its form or its checksum is wrong");
  const shown = String(shownNetwork).trim().toLowerCase();
  const network = ALIASES[shown] ?? shown;
  if (["mainnet", ...TEST_NETWORKS].includes(network) && !parsed.networks.includes(network)) {
    throw invalid(`the address is for ${parsed.networks[0]}, not ${network}`);
  }
  if (parsed.program && !SPENDABLE.includes(`${parsed.version} ${parsed.program.length}`)) {
    throw invalid("the address is of a kind that anyone could spend");
  }
  return parsed.address;
}

function ethereum(text) {
  if (!/^0x[0-9a-fA-F]{40}$/.test(text) || !BigInt(text)) {
    throw invalid("the address is not an Ethereum account: 0x and 40 hex digits, not all zero");
  }
  const digits = text.slice(2);
  const lower = digits.toLowerCase();
  const digest = Buffer.from(keccak_256(Buffer.from(lower))).toString("hex");
  const eip55 = lower.replace(/./g, (digit, at) => (digest[at] >= "8" ? digit.toUpperCase() : digit));
  // The checksum is in the letters' case, so an address in one case has none.
  if ([lower, digits.toUpperCase(), eip55].includes(digits)) return text;
  throw invalid("the Ethereum address fails its EIP 55 checksum, so it is mistyped");
}

function crc16(bytes) {
  let crc = 0;
  for (const byte of bytes) {
    crc ^= byte << 8;
    for (let bit = 0; bit < 8; bit++) crc = ((crc << 1) ^ (crc & 0x8000 ? 0x1021 : 0)) & 0xffff;
  }
  return crc;
}

/** A user id has no set form. A wallet's address is Stellar's. */
function pi(text) {
  if (/^G[A-Z2-7]{55}$/.test(text)) {
    const raw = Buffer.from(base32.decode(text));
    if (crc16(raw.subarray(0, -2)) === raw.readUInt16LE(raw.length - 2)) return text;
    throw invalid("the Pi address fails its checksum, so it is mistyped");
  }
  const isOther = NOT_A_PI_USER.some((pattern) => pattern.test(text)) || parseBitcoin(text);
  if (/^[!-~]{1,128}$/.test(text) && !isOther) return text;
  throw invalid("the address is neither a Pi user id nor a Pi wallet's address");
}

const CHECKS = new Map(Object.entries({ bitcoin, ethereum, pi }));

/** Return the address as it should be sent. `network` is the marketplace's Bitcoin network. */
export function checkedAddress(chain, address, network) {
  const check = CHECKS.get(String(chain).trim().toLowerCase());
  if (!check) throw new Failure(INVALID, `an address is on ${[...CHECKS.keys()].join(", ")}, and on no other chain`);
  return check(address.trim(), network);
}
