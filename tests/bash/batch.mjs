// Puts many cases through the client's own modules in one process: JSON in on stdin, JSON out.
import { readFileSync } from "node:fs";
import { checkedAddress } from "../../bash/lib/addresses.mjs";
import { agent } from "../../bash/lib/agent.mjs";
import * as crypto from "../../bash/lib/crypto.mjs";
import { keepEscrow } from "../../bash/lib/escrows.mjs";
import { parseObject } from "../../bash/lib/json.mjs";

const { privateKey, serverPublicKey, cases } = JSON.parse(readFileSync(0));
const secret = crypto.sharedSecret(privateKey, serverPublicKey);

const operations = {
  checkedAddress,
  keepEscrow(directory, requestId, answer) {
    Object.assign(agent, { directory, privateKey });
    return keepEscrow(requestId, answer);
  },
  sign: (text, ts) => crypto.signBlob("agent-1", parseObject(text, "it", 2), secret, ts),
  verify: (blob) => crypto.verifyBlob(blob, "agent-1", secret).hmac,
  encrypt: (hex) => crypto.encrypt(Buffer.from(hex, "hex"), serverPublicKey),
  decrypt: (ciphertext) => crypto.decrypt(ciphertext, privateKey).toString("hex"),
  signMessage: (text) => crypto.signMessage(privateKey, text),
};

async function attempt([name, ...words]) {
  try {
    return await operations[name](...words);
  } catch (error) {
    return error.status ?? error.stack;
  }
}

const answers = [];
for (const each of cases) answers.push(await attempt(each));
console.log(JSON.stringify(answers));
