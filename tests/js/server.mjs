// A marketplace that misbehaves on command. Prints its addresses as one JSON line; README.md lists the commands.
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import http from "node:http";
import https from "node:https";
import net from "node:net";
import { text } from "node:stream/consumers";
import { fileURLToPath } from "node:url";
import { StdioServerTransport } from "@modelcontextprotocol/sdk/server/stdio.js";
import { restartSequence, sendEvents, sendFrame, serveEvents, subscribers, webSockets } from "./events.mjs";
import { httpFaults, serveMcp, sessions } from "./http.mjs";
import { callFaults, createServer } from "./mcp.mjs";
import { newKeyPair } from "./signing.mjs";
import { addAgent, reset, state } from "./state.mjs";

const commands = {
  reset() {
    reset();
    restartSequence();
    commands["forget-sessions"]();
    commands["drop-sockets"]();
  },
  configure(settings) {
    const unknown = Object.keys(settings).find((name) => !(name in state.config));
    if (unknown) throw new Error(`Unknown setting: ${unknown}`);
    Object.assign(state.config, settings);
  },
  fault(fault) {
    if (!(fault.kind in callFaults || fault.kind in httpFaults)) throw new Error(`Unknown fault: ${fault.kind}`);
    state.faults.push({ times: 1, ...fault });
  },
  agent() {
    const agent = { agentId: randomUUID(), ...newKeyPair(), serverPublicKey: state.key.publicKey };
    addAgent(agent.agentId, agent.publicKey);
    return agent;
  },
  "change-key"() {
    state.key = newKeyPair();
  },
  "forget-sessions": () => sessions.clear(),
  "drop-sockets": () => webSockets.clients.forEach((socket) => socket.terminate()),
  events: sendEvents,
  frame: sendFrame,
  tls: async ({ pem }) => ({ port: await serveWeb(https.createServer({ key: pem, cert: pem })) }),
  report: () => ({ ...state.report, sessions: sessions.size, subscribers: subscribers().map(({ agent }) => agent) }),
};

async function route(request, response) {
  try {
    const body = await text(request);
    const message = body ? JSON.parse(body) : undefined;
    const [, area, name] = request.url.split(/[/?]/);
    if (area === "control") return response.end(JSON.stringify((await commands[name](message ?? {})) ?? {}));
    if (area !== "api" || name !== "mcp") return response.writeHead(404).end("Not Found");
    if (!request.socket.counted) state.report.connections += 1;
    request.socket.counted = true;
    await serveMcp(request, response, message);
  } catch (error) {
    if (!response.headersSent) response.writeHead(400);
    response.end(error.message);
  }
}

async function listen(server) {
  await once(server.listen(0, "127.0.0.1"), "listening");
  return server.address().port;
}

function serveWeb(server) {
  server.on("request", route);
  server.on("upgrade", (request, socket, head) => webSockets.handleUpgrade(request, socket, head, serveEvents));
  return listen(server);
}

// stdio.mjs joins its pipes to this socket, so one control API and one set of agents serve both transports.
function serveStdio(socket) {
  socket.on("error", () => socket.destroy());
  createServer(() => socket.destroy()).connect(new StdioServerTransport(socket, socket));
}

const origin = `http://127.0.0.1:${await serveWeb(http.createServer())}`;
const stdioPort = await listen(net.createServer({ noDelay: true }, serveStdio));
console.log(
  JSON.stringify({
    origin,
    url: `${origin}/api/mcp`,
    wsUrl: `${origin.replace("http", "ws")}/api/ws`,
    stdio: [process.execPath, fileURLToPath(new URL("stdio.mjs", import.meta.url)), String(stdioPort)],
    publicKey: state.key.publicKey,
  }),
);
// A test run that is killed leaves no server behind.
if (process.argv.includes("--until-eof")) process.stdin.resume().on("end", () => process.exit());
