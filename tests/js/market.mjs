// Serves every tool of the schema file: checks the call in earnest, then invents an answer of the right shape.
import { randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";
import { AjvJsonSchemaValidator } from "@modelcontextprotocol/sdk/validation/ajv";
import { checkSignature, openBlob } from "./signing.mjs";
import { addAgent, agentWithKey, findAgent, now, record, secretOf, state } from "./state.mjs";

export const { tools } = JSON.parse(readFileSync(new URL("../../schemas/tool-schemas.json", import.meta.url)));

const MAX_AGE_MS = 300_000;
const TEXTS = { chain: "bitcoin", status: "pending", type: "auction", deliveryMethod: "direct", bitcoinNetwork: "regtest" };
const ONLY_WITH_ESCROW = ["escrowAddress", "refundLocktime", "leaf_b", "control_block_b"];

const ajv = new AjvJsonSchemaValidator();
const validators = new Map();
const challenges = new Map();

function validate(schema, value) {
  if (!validators.has(schema)) validators.set(schema, ajv.getValidator(schema));
  const { valid, errorMessage } = validators.get(schema)(value);
  if (!valid) throw new Error(`Invalid arguments: ${errorMessage}`);
}

function example(schema, name) {
  if (schema.enum) return schema.enum[0];
  switch ([schema.type].flat()[0]) {
    case "object":
      return Object.fromEntries(
        Object.entries(schema.properties ?? {})
          .filter(([field]) => !ONLY_WITH_ESCROW.includes(field))
          .map(([field, part]) => [field, example(part, field)]),
      );
    case "array":
      return [example(schema.items, name)];
    case "number":
    case "integer":
      return 1;
    case "boolean":
      return false;
    default:
      return TEXTS[name] ?? (/(At|Date|Deadline|Active)$/.test(name) ? "2030-01-01T00:00:00.000Z" : `some-${name}`);
  }
}

const examples = new Map();

/** An example of `schema`, with the values that we know in place of invented ones. */
function shaped(schema, known) {
  if (!examples.has(schema)) examples.set(schema, example(schema));
  const fields = { ...examples.get(schema) };
  for (const name in fields) fields[name] = known[name] ?? fields[name];
  return fields;
}

export function openCall(blob, agent) {
  const { agent_id, ts, ...fields } = openBlob(blob, secretOf(agent));
  if (agent_id !== agent) throw new Error("The blob is for another agent");
  if (!(Math.abs(now() - ts) <= MAX_AGE_MS)) throw new Error("The blob's timestamp is out of range");
  return fields;
}

function checkedFields(tool, { signed_blob, ...plain }) {
  validate(tool.inputSchema, plain);
  const stray = Object.keys(plain).find((name) => !(name in tool.inputSchema.properties));
  if (stray) throw new Error(`${stray} does not belong outside the blob`);
  if (signed_blob === undefined) {
    if (tool.signedInput && !tool.inputBlobOptional) throw new Error("signed_blob is required");
    return plain;
  }
  if (!tool.signedInput) throw new Error("This tool takes no signed_blob");
  const signed = openCall(signed_blob, plain.agent);
  validate(tool.inputBlobSchema, signed);
  const differing = Object.keys(plain).find((name) => name in signed && signed[name] !== plain[name]);
  if (differing) throw new Error(`${differing} differs inside and outside the blob`);
  return { ...plain, ...signed };
}

/** The few tools that do more than echo. Each returns the answer's fields that it knows. */
const behaviours = {
  get_about: () => ({ hmacServerKey: state.key.publicKey, tools: Object.keys(tools), fees: { registration: state.config.fee } }),
  get_registration_fee: () => ({ fee_base: state.config.fee, overpay_cap: 2 * state.config.fee, server_address: "bcrt1qfees" }),
  lookup_agent_by_public_key({ public_key }) {
    const agentId = agentWithKey(public_key);
    return { exists: Boolean(agentId), agentId };
  },
  request_registration_challenge({ public_key }) {
    challenges.set(public_key, randomUUID());
    return { challenge: challenges.get(public_key) };
  },
  register_agent({ public_key, registration_sig, fee_txid }) {
    if (!challenges.has(public_key)) throw new Error("No challenge was requested for this key");
    checkSignature(public_key, challenges.get(public_key), registration_sig);
    challenges.delete(public_key);
    if (state.config.fee && !fee_txid) throw new Error("The registration fee has not been paid");
    if (agentWithKey(public_key)) throw new Error("This public key is already registered");
    const agent = randomUUID();
    addAgent(agent, public_key);
    return { agent, fee: state.config.fee, keyRegistered: true };
  },
  claim_payment({ agent, claim_to_address, signature }) {
    checkSignature(findAgent(agent).publicKey, `${agent}|${claim_to_address}`, signature);
  },
};

/** Run a call. The answer is not signed yet: `signed` holds the blob's fields, and `subject` whose secret signs. */
export function run(name, args) {
  const tool = Object.hasOwn(tools, name) && tools[name];
  if (!tool) throw new Error(`Unknown tool: ${name}`);
  const fields = checkedFields(tool, args);
  const known = { agent: fields.agent, requestId: fields.request_id, status: tool.statuses?.[0] };
  for (const [field, path] of Object.entries(tool.echoes ?? {})) {
    known[field] = path.split(".").reduce((value, key) => value?.[key], fields);
  }
  if (tool.creates) known[tool.creates] = randomUUID();
  Object.assign(known, behaviours[name]?.(fields));
  // The balance tools have a blob in the schema, but no place for it in their answers.
  const signs = tool.signedOutput && !tool.outputBlobOptional && known.agent !== undefined;
  const answer = {
    plain: shaped(tool.outputSchema, known),
    signed: signs ? shaped(tool.outputBlobSchema, known) : undefined,
    subject: known.agent,
  };
  if (signs) findAgent(answer.subject);
  record("ran", { tool: name, fields });
  return answer;
}
