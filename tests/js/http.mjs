// Streamable HTTP, and the faults of a gateway that stands before the server.
import { randomUUID } from "node:crypto";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";
import { createServer } from "./mcp.mjs";
import { now, record, state, takeFault } from "./state.mjs";

export const sessions = new Map();
let lastCallId;

/** None of these runs the call. */
export const httpFaults = {
  status: (response, { status = 200, headers, body = "" }) =>
    response.writeHead(status, headers).end(body.replaceAll("$ID", JSON.stringify(lastCallId))),
  html: (response) =>
    response.writeHead(200, { "content-type": "text/html" }).end("<html><h1>Sign in to the Wi-Fi</h1></html>"),
  redirect: (response, { status = 307, location }) => response.writeHead(status, { location }).end(),
};

async function newTransport() {
  const transport = new StreamableHTTPServerTransport({
    sessionIdGenerator: state.config.sessions ? randomUUID : undefined,
    enableJsonResponse: !state.config.sse,
    onsessioninitialized: (id) => sessions.set(id, transport),
    onsessionclosed: (id) => sessions.delete(id),
  });
  await createServer(({ authInfo }) => authInfo.socket.destroy()).connect(transport);
  return transport;
}

export async function serveMcp(request, response, message) {
  const { method, url, headers, socket } = request;
  const isToolCall = message?.method === "tools/call";
  const target = isToolCall ? message.params?.name : (message?.method ?? method);
  lastCallId = message?.id ?? lastCallId;
  record("requests", { method, url, headers, target });
  response.setHeader("date", new Date(now()).toUTCString());

  const fault = takeFault(httpFaults, target, isToolCall);
  if (fault) return httpFaults[fault.kind](response, fault);
  if (state.config.token && headers.authorization !== `Bearer ${state.config.token}`) {
    return response.writeHead(401, { "www-authenticate": "Bearer" }).end("Unauthorized");
  }
  const id = headers["mcp-session-id"];
  const transport = id ? sessions.get(id) : await newTransport();
  if (!transport) {
    const { expiredStatus } = state.config;
    const error =
      expiredStatus === 404
        ? { code: -32001, message: "Session not found" }
        : { code: -32000, message: "Bad Request: No valid session ID provided" };
    response.writeHead(expiredStatus, { "content-type": "application/json" });
    return response.end(JSON.stringify({ jsonrpc: "2.0", error, id: null }));
  }
  request.auth = { socket }; // The one value that the SDK carries from a request to its handler.
  await transport.handleRequest(request, response, message);
}
