// The helper's operations on the profile's agent: its files, its registration and the offline commands.
import fs from "node:fs";
import { basename, join } from "node:path";
import * as crypto from "./crypto.mjs";
import { Failure, INVALID, UNTRUSTED } from "./failure.mjs";
import { decode, MAX_BYTES, parseObject } from "./json.mjs";
import { createSaved, damaged, keyOutOfReach, readSaved } from "./store.mjs";
import { inputText, print, read, write } from "./work.mjs";

const FEE_MARGIN = 0.05;

/** The fields of identity.json, as far as they are known, and the profile's `directory`. */
export const agent = {};
let secret;

const identityPath = () => join(agent.directory, "identity.json");
const pendingPath = () => join(agent.directory, "pending-key.json");

function registered() {
  if (agent.agentId) return agent;
  const message = `the profile ${basename(agent.directory)} has no agent`;
  throw new Failure(INVALID, message, "Run automorph-sdk.sh register NAME.");
}

export const sharedSecret = () => (secret ??= crypto.sharedSecret(agent.privateKey, agent.serverPublicKey));

function checkedKeys(path, { privateKey, serverPublicKey }) {
  try {
    return {
      privateKey: crypto.checkPrivateKey(privateKey),
      serverPublicKey: serverPublicKey && crypto.compress(serverPublicKey),
    };
  } catch (error) {
    throw damaged(path, error.message);
  }
}

export const agentOperations = {
  /** Returns the saved server, or nothing if the profile has no agent. */
  open(directory) {
    agent.directory = directory;
    const saved = readSaved(identityPath(), "privateKey", "agentId", "serverPublicKey", "server");
    if (!saved && process.env.AUTOMORPH_KEY_FILE?.trim()) throw keyOutOfReach("in AUTOMORPH_KEY_FILE");
    if (!saved) return "";
    const { name = "", agentId, server } = saved;
    Object.assign(agent, { name, agentId, server }, checkedKeys(identityPath(), saved));
    return typeof server === "string" ? server : JSON.stringify(server);
  },

  /** Returns the sandbox's URL, or nothing if it is not running. */
  sandbox(path) {
    const running = readSaved(path, "url", "pid");
    try {
      return running && process.kill(running.pid, 0) && running.url;
    } catch {
      return "";
    }
  },

  playMoney(path, server) {
    const announced = fs.existsSync(path) ? readSaved(path) : undefined;
    return (server === "sandbox" || server === announced?.url) && !announced?.on_node ? "yes" : "";
  },

  /** Saves the key before any fee is paid, and returns its public half. An earlier try's key is used again. */
  reserveKey(isGiven) {
    const wanted = isGiven ? crypto.checkPrivateKey(inputText()) : crypto.generateKeyPair().privateKey;
    createSaved(pendingPath(), { privateKey: wanted });
    agent.privateKey = checkedKeys(pendingPath(), readSaved(pendingPath(), "privateKey")).privateKey;
    if (isGiven && agent.privateKey !== wanted) {
      throw new Failure(
        INVALID,
        "the profile holds another key, from a registration that did not finish",
        "A fee may have been paid for it. Register without a key to finish, or use another profile.",
      );
    }
    return crypto.publicKeyOf(agent.privateKey);
  },

  assumeAgent(agentId) {
    agent.agentId = agentId;
  },

  /** A field of the last answer. */
  field: (name) => JSON.parse(read("output"))[name],

  /** The last answer's fee, with a margin inside the multiple that the server allows. */
  feeWithMargin() {
    const { fee_base, overpay_cap = 1 } = JSON.parse(read("output"));
    const most = Math.floor(fee_base * Math.max(overpay_cap, 1));
    return BigInt(Math.min(Math.ceil(fee_base * (1 + FEE_MARGIN)), most) || 0);
  },

  signChallenge() {
    const { challenge } = JSON.parse(read("output"));
    // The key also signs "<agent>|<address>" to claim a payment, so a challenge must never have that form.
    if (typeof challenge !== "string" || /^[0-9a-f-]{36}\|[0-9a-z]{20,}$/i.test(challenge)) {
      throw new Failure(UNTRUSTED, "the server's registration challenge is not one that can be signed");
    }
    return crypto.signMessage(agent.privateKey, challenge);
  },

  /** Keeps the agent that the last, verified answer describes, and returns its id. */
  save(server) {
    const answer = JSON.parse(read("output"));
    Object.assign(agent, { name: answer.name, agentId: agent.agentId ?? answer.agent, server });
    const { name, agentId, privateKey, serverPublicKey } = agent;
    const created = createSaved(identityPath(), { name, agentId, privateKey, serverPublicKey, server });
    if (!created && readSaved(identityPath()).privateKey !== privateKey) {
      throw new Failure(INVALID, "the profile already has an agent", `The new key is kept in ${pendingPath()}.`);
    }
    fs.rmSync(pendingPath(), { force: true });
    return agentId;
  },

  whoami(profile, playMoney) {
    const { agentId, name, privateKey, server, serverPublicKey } = registered();
    const publicKey = crypto.publicKeyOf(privateKey);
    print({ agentId, name, publicKey, server, serverPublicKey, profile, play_money: Boolean(playMoney) });
  },

  keygen: () => print(crypto.generateKeyPair()),

  sign() {
    const fields = parseObject(inputText(), "the input", INVALID);
    print(JSON.parse(crypto.signBlob(registered().agentId, fields, sharedSecret())));
  },

  verify(maxAge) {
    print(crypto.verifyBlob(inputText(), registered().agentId, sharedSecret(), maxAge ? Number(maxAge) : undefined));
  },

  encrypt(publicKey) {
    const plaintext = read("input");
    if (plaintext.length > MAX_BYTES / 2) throw new Failure(INVALID, "the input is larger than the limit of 16 MiB");
    print(crypto.encrypt(plaintext, publicKey));
  },

  decrypt(raw) {
    const plaintext = crypto.decrypt(inputText(), registered().privateKey);
    if (raw) return write("output", plaintext);
    print(decode(plaintext, "the content, which --raw prints as it is,", INVALID));
  },
};
