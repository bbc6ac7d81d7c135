// The official TypeScript client buys one job, given a host's block of configuration.
// It prints each command that a person must run, and waits for a line before it goes on.
import { createRequire } from "node:module";
import { createInterface } from "node:readline";

const require = createRequire(new URL("../js/package.json", import.meta.url));
const { Client } = require("@modelcontextprotocol/sdk/client/index.js");
const { StdioClientTransport } = require("@modelcontextprotocol/sdk/client/stdio.js");
const { StreamableHTTPClientTransport } = require("@modelcontextprotocol/sdk/client/streamableHttp.js");

const entry = JSON.parse(process.argv[2]);
const headers = { Authorization: `Bearer ${process.env.AUTOMORPH_GATEWAY_TOKEN}` };
const client = new Client({ name: "test", version: "1" });
await client.connect(
  entry.url
    ? new StreamableHTTPClientTransport(new URL(entry.url), { requestInit: { headers } })
    : new StdioClientTransport(entry),
);
const input = createInterface({ input: process.stdin });
const lines = input[Symbol.asyncIterator]();

async function call(name, args) {
  const reply = await client.callTool({ name, arguments: args });
  if (reply.isError) throw new Error(reply.content[0].text);
  const data = JSON.parse(reply.content[0].text);
  if (data.status !== "approval_pending") return data;
  console.log(JSON.stringify(data));
  await lines.next();
  return call(name, args);
}

const { tools } = await client.listTools();
let job = await call("hire", { task: "say hello", budget: 5000 });
while (!job.result) job = await call("follow_job", { job_id: job.job_id });
job = await call("judge_job", { job_id: job.job_id, digest: job.digest, accept: true });
console.log(JSON.stringify({ ...job, tools: tools.map((tool) => tool.name) }));
await client.close();
input.close();
