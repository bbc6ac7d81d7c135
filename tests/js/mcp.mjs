// The MCP server, and the faults that change a call or its answer.
import { randomBytes } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { Server } from "@modelcontextprotocol/sdk/server/index.js";
import { CallToolRequestSchema, EmptyResultSchema, ListToolsRequestSchema, McpError } from "@modelcontextprotocol/sdk/types.js";
import { AjvJsonSchemaValidator } from "@modelcontextprotocol/sdk/validation/ajv";
import { run, tools } from "./market.mjs";
import { signBlob } from "./signing.mjs";
import { now, record, secretOf, state, takeFault } from "./state.mjs";

const jsonSchemaValidator = new AjvJsonSchemaValidator();

/** Change values at dotted paths of a blob and leave its MAC alone, as a man in the middle would. */
function edited(blob, changes) {
  const fields = JSON.parse(blob);
  for (const [path, value] of Object.entries(changes)) {
    const keys = path.split(".");
    const last = keys.pop();
    keys.reduce((part, key) => part[key], fields)[last] = value;
  }
  return JSON.stringify(fields);
}

export function seal({ plain, signed, subject, secret, envelope }) {
  if (!signed) return plain;
  const payload = { agent_id: subject, ts: now(), ...signed, ...envelope };
  return { ...plain, signed_blob: signBlob(payload, secret ?? secretOf(subject)) };
}

function honest(call) {
  return seal(run(call.name, call.arguments));
}

function resealed(call, change) {
  const answer = run(call.name, call.arguments);
  return seal({ ...answer, ...change(answer) });
}

/** Each takes the call and the fault's own settings, and returns the answer's fields. */
export const callFaults = {
  tamper: (call, { set }) =>
    honest({ ...call, arguments: { ...call.arguments, signed_blob: edited(call.arguments.signed_blob, set) } }),
  forge: (call) => resealed(call, () => ({ secret: randomBytes(32) })),
  strip: (call) => resealed(call, ({ plain, signed }) => ({ plain: { ...plain, ...signed }, signed: undefined })),
  reflect: (call) => ({ ...honest(call), signed_blob: call.arguments.signed_blob }),
  replay: (call, { of = call.name }) => state.lastAnswers.get(of),
  "other-agent": (call) => resealed(call, () => ({ envelope: { agent_id: "another-agent" } })),
  clock: (call, { offsetMs }) => resealed(call, () => ({ envelope: { ts: now() + offsetMs } })),
  omit: (call, { field }) => resealed(call, ({ signed }) => ({ signed: { ...signed, [field]: undefined } })),
  answer: (call, fault) =>
    resealed(call, ({ plain, signed }) => ({
      plain: { ...plain, ...fault.plain },
      signed: (signed || fault.signed) && { ...signed, ...fault.signed },
    })),
  pad(call, { bytes }) {
    const padding = "x".repeat(bytes);
    return resealed(call, ({ plain, signed }) => (signed ? { signed: { ...signed, padding } } : { plain: { ...plain, padding } }));
  },
  alter(call, { set }) {
    const answer = honest(call);
    return { ...answer, signed_blob: edited(answer.signed_blob, set) };
  },
  async delay(call, { ms }, { signal }) {
    const answer = honest(call);
    const { cancelled } = state.report; // A reset must not hand this to the next test.
    signal.addEventListener("abort", () => cancelled.push(call.name));
    await sleep(ms, undefined, { signal });
    return answer;
  },
  async drop(call, fault, { hangUp }) {
    honest(call);
    hangUp();
    await new Promise(() => {});
  },
  async chatter(call, fault, { sendNotification, sendRequest }) {
    await sendNotification({ method: "notifications/message", params: { level: "info", data: "working" } });
    await sendRequest({ method: "ping" }, EmptyResultSchema);
    return honest(call);
  },
  result: null, // A whole MCP result, which callTool returns as it is.
  refuse(call, { message }) {
    throw new Error(message);
  },
  "rpc-error"(call, { code, message }) {
    throw new McpError(code, message);
  },
};

async function callTool(call, extra) {
  record("received", { tool: call.name, arguments: call.arguments });
  const fault = takeFault(callFaults, call.name);
  if (fault?.kind === "result") return fault.result;
  try {
    const answer = fault ? await callFaults[fault.kind](call, fault, extra) : honest(call);
    state.lastAnswers.set(call.name, answer);
    const content = [{ type: "text", text: JSON.stringify(answer) }];
    return state.config.structured ? { content, structuredContent: answer } : { content };
  } catch (error) {
    if (error instanceof McpError) throw error;
    return { isError: true, content: [{ type: "text", text: error.message }] };
  }
}

function listTools(cursor = "0") {
  const { pageSize, repeatCursor, structured, outputSchemas } = state.config;
  const all = Object.values(tools).map(({ name, description, inputSchema, outputSchema, signedOutput }) => {
    const properties = { ...outputSchema.properties, ...(signedOutput && { signed_blob: { type: "string" } }) };
    return { name, description, inputSchema, outputSchema: structured && outputSchemas ? { ...outputSchema, properties } : undefined };
  });
  const end = Number(cursor) + pageSize;
  const next = repeatCursor ? pageSize : end;
  return { tools: all.slice(Number(cursor), end), nextCursor: next < all.length ? String(next) : undefined };
}

/** `hangUp` closes the connection that carries the current call. */
export function createServer(hangUp) {
  const server = new Server(
    { name: "automorph-test-server", version: "1.0.0" },
    { capabilities: { tools: {}, logging: {} }, jsonSchemaValidator },
  );
  server.oninitialized = () => (state.report.handshakes += 1);
  server.setRequestHandler(ListToolsRequestSchema, ({ params }) => listTools(params?.cursor));
  server.setRequestHandler(CallToolRequestSchema, ({ params }, extra) =>
    callTool({ arguments: {}, ...params }, { ...extra, hangUp: () => hangUp(extra) }),
  );
  return server;
}
