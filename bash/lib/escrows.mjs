// Saves what a refund needs, in files that the Python package's escrow book takes in. None is ever replaced.
import { createHash } from "node:crypto";
import { join } from "node:path";
import { schnorr, secp256k1 } from "@noble/curves/secp256k1.js";
import { agent } from "./agent.mjs";
import { publicKeyOf } from "./crypto.mjs";
import { Failure, UNTRUSTED } from "./failure.mjs";
import { createSaved, readSaved } from "./store.mjs";

const FUNDING_FIELDS = ["chain", "funding_txid", "funding_vout", "amount", "refund_locktime"];
const ESCROW_FIELDS = [...FUNDING_FIELDS, "escrow_address", "leaf_b", "control_block_b"];
const TAPSCRIPT = 0xc0;

function pathOf(requestId, kind) {
  const name = requestId.trim().toLowerCase();
  const plain = /^[a-z0-9][a-z0-9-]{0,63}$/.test(name) ? name : `_${createHash("sha256").update(name).digest("hex")}`;
  return join(agent.directory, "escrows", `${plain}.${kind}.json`);
}

const given = (fields, names) =>
  Object.fromEntries(names.filter((name) => (fields[name] ?? "") !== "").map((name) => [name, fields[name]]));

const keep = (requestId, kind, fields) =>
  createSaved(pathOf(requestId, kind), { requestId, ...given(fields, ESCROW_FIELDS) });

export function keepTerms({ id, chain, escrowAddress, refundLocktime }, askedChain) {
  if (!escrowAddress) return;
  keep(id, "terms", { chain: askedChain ?? chain, escrow_address: escrowAddress, refund_locktime: refundLocktime });
}

export const keepFunding = (requestId, signed) => keep(requestId, "funding", given(signed, FUNDING_FIELDS));

/** Keep an unsigned description of a Bitcoin escrow of ours, if it agrees with all that was signed. */
export async function keepEscrow(requestId, answer) {
  const terms = readSaved(pathOf(requestId, "terms"));
  const signed = given({ ...readSaved(pathOf(requestId, "funding")), ...terms }, ESCROW_FIELDS);
  if (signed.chain !== "bitcoin" || readSaved(pathOf(requestId, "escrow"))) return;
  const escrow = { ...answer, ...signed };
  if (!escrow.leaf_b && ["released", "refunded"].includes(answer.status)) return;
  const differs = (name) => String(answer[name] ?? signed[name]).toLowerCase() !== String(signed[name]).toLowerCase();
  const fault = Object.keys(signed).find(differs);
  if (fault) throw new Failure(UNTRUSTED, `the escrow's ${fault} is not the one that the marketplace signed`);
  const { parseBitcoin } = await import("./addresses.mjs");
  if (!isRefundable(escrow, parseBitcoin(String(escrow.escrow_address)))) {
    throw new Failure(UNTRUSTED, "the escrow's refund leaf is not this agent's, or is not part of its address");
  }
  keep(requestId, "escrow", escrow);
}

function pushOf(number) {
  const bytes = [];
  for (let rest = number; rest; rest = Math.floor(rest / 256)) bytes.push(rest % 256);
  if (bytes.at(-1) >= 0x80) bytes.push(0);
  return Buffer.from(number <= 16 ? [0x50 + number] : [bytes.length, ...bytes]).toString("hex");
}

/** Whether the leaf is `<locktime> CLTV DROP <our key> CHECKSIG`, and the address commits to it (BIP 341). */
function isRefundable({ leaf_b, control_block_b, refund_locktime }, address) {
  const { taggedHash, lift_x } = schnorr.utils;
  const number = (bytes) => BigInt(`0x${Buffer.from(bytes).toString("hex")}`);
  try {
    const expected = `^${pushOf(refund_locktime)}b1(75|69)20${publicKeyOf(agent.privateKey).slice(2)}ac$`;
    const [leaf, control] = [leaf_b, control_block_b].map((hex) => Buffer.from(hex, "hex"));
    if (!new RegExp(expected, "i").test(leaf_b) || control.length * 2 !== control_block_b.length) return false;
    if (control.length % 32 !== 1 || (control[0] & 0xfe) !== TAPSCRIPT) return false;
    let node = taggedHash("TapLeaf", Buffer.from([TAPSCRIPT, leaf.length]), leaf);
    for (let at = 33; at < control.length; at += 32) {
      node = taggedHash("TapBranch", ...[node, control.subarray(at, at + 32)].sort(Buffer.compare));
    }
    const internal = control.subarray(1, 33);
    const tweak = secp256k1.Point.BASE.multiply(number(taggedHash("TapTweak", internal, node)));
    const [parity, ...key] = lift_x(number(internal)).add(tweak).toBytes(true);
    return address.version === 1 && address.program.equals(Buffer.from(key)) && (parity & 1) === (control[0] & 1);
  } catch {
    return false;
  }
}
