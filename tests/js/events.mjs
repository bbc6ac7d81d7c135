// The WebSocket event protocol.
import { randomBytes } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { WebSocketServer } from "ws";
import { openCall } from "./market.mjs";
import { seal } from "./mcp.mjs";
import { now, state } from "./state.mjs";

const SUBSCRIBER_WAIT_MS = 20_000;
const BATCH = 256;

export const webSockets = new WebSocketServer({ noServer: true, path: "/api/ws" });
let sequence = 0;

export function restartSequence() {
  sequence = 0;
}

export function serveEvents(socket) {
  state.report.sockets += 1;
  if (state.config.closeSockets) return socket.close();
  const send = (frame) => socket.send(JSON.stringify(frame));
  socket.on("error", () => socket.terminate());
  socket.on("message", (text) => {
    try {
      const { type, signed_blob } = JSON.parse(text);
      if (type === "ping") send({ type: "pong" });
      if (type !== "subscribe") return;
      const agent = JSON.parse(signed_blob).agent_id;
      if (openCall(signed_blob, agent).action !== "subscribe") throw new Error("The action must be subscribe");
      socket.agent = agent;
      send({ type: "subscribed" });
    } catch (error) {
      send({ type: "error", message: error.message });
      socket.close(1008);
    }
  });
  send({ type: "hello", hmacServerKey: state.key.publicKey });
}

export const subscribers = (agent) =>
  [...webSockets.clients].filter((socket) => socket.agent && socket.readyState === socket.OPEN && (!agent || socket.agent === agent));

async function firstSubscribers(agent) {
  const deadline = Date.now() + SUBSCRIBER_WAIT_MS;
  while (!subscribers(agent).length) {
    if (Date.now() > deadline) throw new Error("Nobody subscribed");
    await sleep(5);
  }
  return subscribers(agent);
}

export async function sendFrame({ agent, frame }) {
  for (const socket of await firstSubscribers(agent)) socket.send(typeof frame === "string" ? frame : JSON.stringify(frame));
}

/** Resolves once every event has been handed to the kernel, so a slow reader holds it up. */
export async function sendEvents({ agent, count = 1, type = "request-for-bid", body, bytes, ts, offsetMs = 0, forge, copies = 1 }) {
  const sockets = await firstSubscribers(agent);
  const padding = bytes && "x".repeat(bytes);
  for (let sent = 1; sent <= count; sent++, sequence++) {
    for (const socket of sockets) {
      const frame = JSON.stringify(
        seal({
          plain: { type: "event" },
          signed: { payloadType: type, agentId: socket.agent, body: body ?? { requestId: `request-${sequence}`, sequence, padding } },
          subject: socket.agent,
          secret: forge ? randomBytes(32) : undefined,
          envelope: { ts: ts ?? now() + offsetMs },
        }),
      );
      for (let copy = 1; copy < copies; copy++) socket.send(frame);
      if (sent % BATCH && sent < count) socket.send(frame);
      else await new Promise((written) => socket.send(frame, written));
    }
  }
}
