// The contract's signing on node:crypto alone. It shares no code with the SDK, so it can judge it.
import { ECDH, createECDH, createHash, createHmac, createPublicKey, verify } from "node:crypto";

const CURVE = "secp256k1";
const FIELD = 2n ** 256n - 2n ** 32n - 977n;

const integer = (bytes) => BigInt(`0x${bytes.toString("hex")}`);

function coordinates(point) {
  const bytes = ECDH.convertKey(point, CURVE, "hex", undefined, "uncompressed");
  return [bytes.subarray(1, 33), bytes.subarray(33)];
}

function productX(scalar, point) {
  const exchange = createECDH(CURVE);
  exchange.setPrivateKey(scalar.toString(16).padStart(64, "0"), "hex");
  return exchange.computeSecret(point, "hex");
}

export function newKeyPair() {
  const pair = createECDH(CURVE);
  const publicKey = pair.generateKeys("hex", "compressed");
  return { privateKey: pair.getPrivateKey("hex").padStart(64, "0"), publicKey };
}

/** SHA-256 of the compressed point kP. Node gives only its x; the right y makes kP + P equal (k + 1)P. */
export function sharedSecret(privateKey, publicKey) {
  const k = BigInt(`0x${privateKey}`);
  const x = productX(k, publicKey).toString("hex");
  const [x1, y1] = coordinates(`02${x}`).map(integer);
  const [x2, y2] = coordinates(publicKey).map(integer);
  const x3 = integer(productX(k + 1n, publicKey));
  const even = ((x1 + x2 + x3) * (x2 - x1) ** 2n - (y2 - y1) ** 2n) % FIELD === 0n;
  return createHash("sha256").update(`${even ? "02" : "03"}${x}`, "hex").digest();
}

function mac(payload, secret) {
  return createHmac("sha256", secret).update(JSON.stringify(payload, Object.keys(payload).sort())).digest("hex");
}

export function signBlob(payload, secret) {
  return JSON.stringify({ ...payload, hmac: mac(payload, secret) });
}

export function openBlob(blob, secret) {
  const { hmac, ...payload } = JSON.parse(blob);
  if (hmac !== mac(payload, secret)) throw new Error("HMAC verification failed");
  return payload;
}

export function checkSignature(publicKey, message, signature) {
  const [x, y] = coordinates(publicKey).map((bytes) => bytes.toString("base64url"));
  const key = createPublicKey({ format: "jwk", key: { kty: "EC", crv: CURVE, x, y } });
  const bytes = Buffer.from(signature ?? "", "hex");
  if (!verify("sha256", Buffer.from(message), { key, dsaEncoding: "ieee-p1363" }, bytes)) {
    throw new Error("ECDSA signature verification failed");
  }
}
