// What the control API sets and reports.
import { newKeyPair, sharedSecret } from "./signing.mjs";

const firstKey = newKeyPair();
const agents = new Map();

export const state = {};

export function reset() {
  Object.assign(state, {
    key: firstKey,
    config: {
      sse: false, // answer as an event stream; read when a session starts
      sessions: true, // false: a 2025 server that gives no session id
      expiredStatus: 404, // the SDK's own examples answer 400
      structured: true, // false: JSON in a text block only
      outputSchemas: true, // false: tools/list leaves them out
      pageSize: 100,
      repeatCursor: false,
      token: null, // the bearer token to insist on
      fee: 0,
      clockOffsetMs: 0, // moves the Date header and every blob
      closeSockets: false, // accept each WebSocket and close it at once
      record: true,
    },
    faults: [],
    lastAnswers: new Map(),
    report: { requests: [], received: [], ran: [], cancelled: [], handshakes: 0, connections: 0, sockets: 0 },
  });
}
reset();

export const now = () => Date.now() + state.config.clockOffsetMs;

export function record(list, entry) {
  if (state.config.record) state.report[list].push(entry);
}

/** Use up one turn of the first waiting fault among `kinds` that is aimed at this tool or method. */
export function takeFault(kinds, target, isToolCall = true) {
  const fault = state.faults.find(
    ({ kind, tool, times }) =>
      times !== 0 && kind in kinds && (tool ? tool === target : isToolCall && target !== "get_about"),
  );
  if (fault) fault.times -= 1;
  return fault;
}

export function addAgent(id, publicKey) {
  agents.set(id, { publicKey, secrets: new Map() });
}

export function findAgent(id) {
  if (!agents.has(id)) throw new Error(`Agent ${id} not found`);
  return agents.get(id);
}

export const agentWithKey = (key) => [...agents].find(([, { publicKey }]) => publicKey === key)?.[0];

export function secretOf(id) {
  const { publicKey, secrets } = findAgent(id);
  if (!secrets.has(state.key)) secrets.set(state.key, sharedSecret(state.key.privateKey, publicKey));
  return secrets.get(state.key);
}
