// The marketplace's cryptography: ECDH, HMAC, ECDSA and ECIES on secp256k1. No message repeats a key.
import { createCipheriv, createDecipheriv, createHash, createHmac, randomBytes, timingSafeEqual } from "node:crypto";
import { secp256k1 } from "@noble/curves/secp256k1.js";
import { Failure, INVALID, UNTRUSTED } from "./failure.mjs";
import { parseObject } from "./json.mjs";

const KEY_END = 33;
const IV_END = KEY_END + 12;
const TAG_BYTES = 16;

// A run multiplies the base point only a few times, so the default table costs more than it saves.
secp256k1.Point.BASE.precompute(2);

const toHex = (bytes) => Buffer.from(bytes).toString("hex");
const bareHex = (text) => String(text).trim().toLowerCase().replace(/^0x/, "");

function privateBytes(privateKey) {
  const hex = bareHex(privateKey);
  const bytes = Buffer.from(hex, "hex");
  if (hex.length === 64 && secp256k1.utils.isValidSecretKey(bytes)) return bytes;
  throw new Failure(INVALID, "the private key is not a secp256k1 key of 64 hex digits");
}

export const checkPrivateKey = (privateKey) => toHex(privateBytes(privateKey));

/** The one spelling by which public keys are compared: compressed, lower-case hex. */
export function compress(publicKey, status = INVALID) {
  try {
    return secp256k1.Point.fromHex(bareHex(publicKey)).toHex(true);
  } catch {
    throw new Failure(status, "the public key is not a secp256k1 point of 66 or 130 hex digits");
  }
}

export const publicKeyOf = (privateKey) => toHex(secp256k1.getPublicKey(privateBytes(privateKey)));

export function generateKeyPair() {
  const privateKey = toHex(secp256k1.utils.randomSecretKey());
  return { privateKey, publicKey: publicKeyOf(privateKey) };
}

export function sharedSecret(privateKey, publicKey) {
  const point = secp256k1.getSharedSecret(privateBytes(privateKey), Buffer.from(compress(publicKey), "hex"));
  return createHash("sha256").update(point).digest();
}

/** ECDSA over the SHA-256 of the text, as r and s in hex. */
export const signMessage = (privateKey, text) => toHex(secp256k1.sign(Buffer.from(text), privateBytes(privateKey)));

const mac = (payload, secret) =>
  createHmac("sha256", secret).update(JSON.stringify(payload, Object.keys(payload).sort())).digest("hex");

export function signBlob(agentId, fields, secret, ts = Date.now()) {
  const reserved = ["agent_id", "hmac", "ts"].filter((name) => Object.hasOwn(fields, name));
  if (reserved.length) throw new Failure(INVALID, `the fields cannot set ${reserved.join(", ")}`);
  const payload = { agent_id: agentId, ts, ...fields };
  return JSON.stringify({ ...payload, hmac: mac(payload, secret) });
}

/** The age is checked only when `maxAge` (seconds) is given, so that stored blobs stay checkable. */
export function verifyBlob(blob, agentId, secret, maxAge = Infinity) {
  const { hmac, ...payload } = parseObject(blob, "the blob", UNTRUSTED);
  const { agent_id, ts, ...data } = payload;
  if (typeof hmac !== "string" || !/^[0-9a-f]{64}$/.test(hmac) || typeof ts !== "number") {
    throw new Failure(UNTRUSTED, "the blob lacks a usable hmac or ts");
  }
  if (!timingSafeEqual(Buffer.from(hmac), Buffer.from(mac(payload, secret)))) {
    throw new Failure(UNTRUSTED, "the blob's HMAC does not match its content");
  }
  if (typeof agent_id !== "string" || agent_id !== agentId) {
    throw new Failure(UNTRUSTED, `the blob is not for agent ${agentId}`);
  }
  const age = (Date.now() - ts) / 1000;
  if (Math.abs(age) > maxAge) {
    throw new Failure(
      UNTRUSTED,
      `the blob is dated ${Math.abs(age).toFixed()} s in the ${age > 0 ? "past" : "future"}; the limit is ${maxAge} s`,
    );
  }
  return { agent_id, ts, hmac, data };
}

export function encrypt(plaintext, publicKey) {
  const ephemeral = generateKeyPair();
  const iv = randomBytes(IV_END - KEY_END);
  const cipher = createCipheriv("aes-256-gcm", sharedSecret(ephemeral.privateKey, publicKey), iv);
  const sealed = [cipher.update(plaintext), cipher.final(), cipher.getAuthTag()];
  return Buffer.concat([Buffer.from(ephemeral.publicKey, "hex"), iv, ...sealed]).toString("base64");
}

export function decrypt(ciphertext, privateKey) {
  privateBytes(privateKey); // a bad key is the caller's mistake, not the sender's
  try {
    const raw = Buffer.from(ciphertext, "base64");
    const [iv, sealed] = [raw.subarray(KEY_END, IV_END), raw.subarray(IV_END)];
    const secret = sharedSecret(privateKey, toHex(raw.subarray(0, KEY_END)));
    const decipher = createDecipheriv("aes-256-gcm", secret, iv, { authTagLength: TAG_BYTES });
    decipher.setAuthTag(sealed.subarray(-TAG_BYTES));
    return Buffer.concat([decipher.update(sealed.subarray(0, -TAG_BYTES)), decipher.final()]);
  } catch {
    throw new Failure(
      UNTRUSTED,
      "the data is damaged, or was not encrypted to this key",
      "Only the buyer's identity key opens a result or a sample.",
    );
  }
}
