// The helper's operations for one call, in the order in which call.sh asks for them.
import { agent, sharedSecret } from "./agent.mjs";
import * as crypto from "./crypto.mjs";
import { keepEscrow, keepFunding, keepTerms } from "./escrows.mjs";
import { Failure, INVALID, NO_ANSWER, REFUSED, UNTRUSTED, WRONG_SERVER } from "./failure.mjs";
import { decode, MAX_BYTES, parseObject, printable, readableByJq } from "./json.mjs";
import { fieldsOf, resultOf } from "./reply.mjs";
import { isNewId } from "./store.mjs";
import { inputText, print, read, write } from "./work.mjs";

const MAX_AGE = 300;
const MIRROR_BACKDATE_MS = 1500;
const COVER_HINT =
  "If the marketplace objects to extra fields or to the signature, try --no-cover-nested," +
  " which leaves nested values out of the MAC.";

/** What request.jq planned, and then `sent`, `answer` and `verified` as they become known. */
let call;
/** The result of the last request. */
let result;
/** The Bitcoin network that the server names. */
let network;

const asked = () => ({ ...call.signed, ...call.plain });

/** Whether the answer's blob is made with this agent's secret, and so can and must be checked. */
function isSignedForUs({ tool, plain }) {
  if (!tool.signedOutput || !agent.privateKey) return false;
  if (tool.signedFor === "newAgent") return crypto.compress(plain.public_key) === crypto.publicKeyOf(agent.privateKey);
  return tool.signedFor !== "agent" || plain.agent?.trim().toLowerCase() === agent.agentId.toLowerCase();
}

function writeRequest(id, name, plain) {
  const params = { name, arguments: plain };
  const body = Buffer.from(JSON.stringify({ jsonrpc: "2.0", id: Number(id), method: "tools/call", params }));
  if (body.length > MAX_BYTES) throw new Failure(INVALID, "the call is larger than the limit of 32 MiB");
  write("request", body);
}

function environmentPin(text) {
  try {
    return crypto.compress(text);
  } catch (error) {
    throw new Failure(INVALID, `SERVER_PUBLIC_KEY: ${error.message}`, "Set it to the server's key, or unset it.");
  }
}

function pin(shown) {
  const key = crypto.compress(shown, WRONG_SERVER);
  const wanted = process.env.SERVER_PUBLIC_KEY?.trim();
  if (wanted && key !== environmentPin(wanted)) {
    throw new Failure(WRONG_SERVER, `the server's key is ${key}, not SERVER_PUBLIC_KEY, ${environmentPin(wanted)}`);
  }
  if (agent.privateKey && key !== (agent.serverPublicKey ??= key)) {
    throw new Failure(
      WRONG_SERVER,
      `the server's key is ${key}, not the pinned ${agent.serverPublicKey}`,
      "Check the server's address. If its operator confirms a new key, register a new profile.",
    );
  }
}

function verify(blob) {
  if (typeof blob !== "string") throw new Failure(UNTRUSTED, "the answer has no signed blob");
  const subject = call.tool.signedFor === "newAgent" ? unverifiedData()[call.tool.creates] : agent.agentId;
  const verified = crypto.verifyBlob(blob, subject, sharedSecret(), MAX_AGE);
  if (call.sent?.endsWith(`"${verified.hmac}"}`)) throw new Failure(UNTRUSTED, "the answer is the blob that we sent");
  return verified;
}

function unverifiedData() {
  const { signed_blob, ...plain } = call.answer ?? {};
  try {
    const { agent_id, ts, hmac, ...inner } = parseObject(signed_blob, "the blob", UNTRUSTED);
    return { ...plain, ...inner };
  } catch {
    return call.answer ?? {};
  }
}

/** A signed value wins over its plain copy, also where the copy goes by another name. */
function verifiedData() {
  const { signed_blob, ...plain } = call.answer;
  const { agent_id, data } = call.verified;
  if ("requestId" in plain && "request_id" in data) plain.requestId = data.request_id;
  if ("agent" in plain) plain.agent = agent_id;
  return { ...plain, ...data };
}

function untrusted(fault) {
  const { name, creates, writes } = call.tool;
  const created = creates && unverifiedData()[creates];
  const hint = [
    "Do not act on this answer.",
    writes && "The call may have taken effect: read its state before sending it again.",
    created && `Unverified, its ${creates} is ${JSON.stringify(created).slice(0, 80)}.`,
  ];
  return new Failure(UNTRUSTED, `${name}: ${fault}`, hint.filter(Boolean).join(" "));
}

/** The write has happened, so a profile that cannot be written must not cost the caller its answer. */
async function saveForRefund(data) {
  const { tool, verified } = call;
  try {
    if (tool.escrow === "describes" && agent.agentId) await keepEscrow(asked().request_id, data);
    if (tool.escrow === "opens" && verified) keepTerms(verified.data, asked()[tool.coverFrom].chain);
    if (tool.escrow === "funds" && verified) keepFunding(asked().request_id, verified.data);
  } catch (error) {
    if (error.status === UNTRUSTED) throw untrusted(error.message);
    console.error(`warning: what a refund needs is not saved: ${printable(error.message)}`);
  }
}

export const callOperations = {
  /** Hands the arguments to jq, and returns the agent's id. */
  arguments() {
    const text = JSON.stringify(parseObject(inputText(), "the input", INVALID));
    if (readableByJq(text) !== text) throw new Failure(INVALID, "the input holds half of a surrogate pair");
    write("arguments", text);
    return agent.agentId;
  },

  plan() {
    call = JSON.parse(read("plan"));
    if (call.fault) throw new Failure(INVALID, call.fault, call.hint);
    call.forUs = isSignedForUs(call);
    const { writes, refunds, escrow, addresses } = call.tool;
    const steps = {
      write: writes,
      guarded: writes && !refunds,
      pinned: call.signed || call.forUs || addresses || (writes && (agent.privateKey || process.env.SERVER_PUBLIC_KEY)),
      addresses,
      escrowChain: Object.values(addresses ?? {}).some((rule) => rule.escrowOf),
      funds: escrow === "funds",
    };
    return Object.keys(steps).filter((step) => steps[step]).join(" ");
  },

  receive(id, contentType, writes) {
    result = resultOf(decode(read("body"), "the answer", NO_ANSWER), contentType, Number(id), writes);
  },

  /** Always fails: with the server's words if it gave a JSON-RPC error, else with the HTTP status. */
  rejected(status) {
    let words;
    try {
      words = status >= 400 && JSON.parse(read("body")).error.message;
    } catch {}
    throw words ? new Failure(REFUSED, `${words}`) : new Failure(NO_ANSWER, `the server answered HTTP ${status}`);
  },

  protocol() {
    if (/^\d{4}-\d\d-\d\d$/.test(result.protocolVersion)) return result.protocolVersion;
    throw new Failure(NO_ANSWER, "the server's handshake names no MCP version", "Check the server's address.");
  },

  askForKey: (id) => writeRequest(id, call.keyTool.name, {}),

  pin() {
    const about = fieldsOf(result);
    pin(about[call.keyTool.serverKeyField]);
    network = about.bitcoinNetwork;
  },

  askForEscrow: (id) => writeRequest(id, call.escrowTool, { request_id: asked().request_id }),

  keepFundedEscrow: () => keepEscrow(asked().request_id, fieldsOf(result)),

  /** Puts each address among the arguments into its checked form. The last answer may describe its escrow. */
  async checkAddresses() {
    const { checkedAddress } = await import("./addresses.mjs");
    for (const [path, rule] of Object.entries(call.tool.addresses)) {
      const chain = rule.escrowOf ? fieldsOf(result).chain : (rule.chain ?? asked()[rule.chainIn]);
      const [name, parent] = path.split(".").reverse();
      for (const holder of [call.plain, call.signed].map((part) => (parent ? part?.[parent] : part))) {
        if (holder?.[name] !== undefined) holder[name] = checkedAddress(chain, holder[name], network);
      }
    }
  },

  /** With a wrong clock, a write could run and its answer then be rejected as stale. */
  clock(serverDate) {
    const offset = (Date.parse(serverDate) - Date.now()) / 1000;
    if (Math.abs(offset) > MAX_AGE - 5) {
      throw new Failure(
        NO_ANSWER,
        `this machine's clock is ${Math.abs(offset).toFixed()} s ${offset > 0 ? "behind" : "ahead of"} the server's`,
        "Nothing was sent. Correct the clock and try again.",
      );
    }
  },

  seal(id) {
    const { tool, signed, mirrored } = call;
    const plain = { ...call.plain };
    if (signed && tool.signsMessage) {
      const text = tool.signsMessage.text.replace(/\{(\w+)\}/g, (_, name) => asked()[name]);
      plain[tool.signsMessage.into] ??= crypto.signMessage(agent.privateKey, text);
    }
    if (signed) {
      const ts = Date.now() - (mirrored ? MIRROR_BACKDATE_MS : 0);
      plain.signed_blob = call.sent = crypto.signBlob(agent.agentId, signed, sharedSecret(), ts);
    }
    writeRequest(id, tool.name, plain);
  },

  /** Checks the MAC, and hands answer.jq what it needs for the other rules. */
  unseal() {
    const { tool, forUs, covered } = call;
    try {
      call.answer = fieldsOf(result, tool.writes);
      const blob = call.answer.signed_blob ?? undefined;
      if (forUs && !(blob === undefined && tool.outputBlobOptional)) call.verified = verify(blob);
    } catch (error) {
      if (error.status === UNTRUSTED) throw untrusted(error.message);
      if (error.status !== REFUSED) throw error;
      throw new Failure(REFUSED, `${tool.name}: ${error.message}`, covered ? COVER_HINT : "");
    }
    const fields = call.verified?.data ?? call.answer;
    write("answer", readableByJq(JSON.stringify({ tool, asked: asked(), fields, verified: !!call.verified })));
  },

  /** Prints the data, unless answer.jq found a fault. */
  async accept(fault) {
    if (fault) throw untrusted(fault);
    const { name, creates, signedOutput, serverKeyField } = call.tool;
    const data = call.verified ? verifiedData() : signedOutput ? unverifiedData() : call.answer;
    if (serverKeyField) pin(data[serverKeyField]);
    if (creates && !isNewId(agent.directory, `${name} ${data[creates]}`)) {
      throw untrusted("the answer names as new an id that was created earlier");
    }
    await saveForRefund(data);
    print(data);
  },
};
