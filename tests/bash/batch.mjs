// Puts many cases through the client's own modules in one process: JSON in on stdin, JSON out.
import { readFileSync } from "node:fs";
import * as crypto from "../../bash/lib/crypto.mjs";
import { parseObject } from "../../bash/lib/json.mjs";

const { privateKey, serverPublicKey, cases } = JSON.parse(readFileSync(0));
const secret = crypto.sharedSecret(privateKey, serverPublicKey);

const operations = {
  sign: (text, ts) => crypto.signBlob("agent-1", parseObject(text, "it", 2), secret, ts),
  verify: (blob) => crypto.verifyBlob(blob, "agent-1", secret).hmac,
  encrypt: (hex) => crypto.encrypt(Buffer.from(hex, "hex"), serverPublicKey),
  decrypt: (ciphertext) => crypto.decrypt(ciphertext, privateKey).toString("hex"),
  signMessage: (text) => crypto.signMessage(privateKey, text),
};

function attempt([name, ...words]) {
  try {
    return operations[name](...words);
  } catch (error) {
    return error.status ?? error.stack;
  }
}

console.log(JSON.stringify(cases.map(attempt)));
