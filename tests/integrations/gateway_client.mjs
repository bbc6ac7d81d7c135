// The official TypeScript client buys one job, given a host's block of configuration, and prints what it saw.
// Its user says yes to each question. With "task", it hires through an MCP task.
import { createRequire } from "node:module";

const require = createRequire(new URL("../js/package.json", import.meta.url));
const { Client } = require("@modelcontextprotocol/sdk/client/index.js");
const { StdioClientTransport } = require("@modelcontextprotocol/sdk/client/stdio.js");
const { StreamableHTTPClientTransport } = require("@modelcontextprotocol/sdk/client/streamableHttp.js");
const { ElicitRequestSchema } = require("@modelcontextprotocol/sdk/types.js");

const entry = JSON.parse(process.argv[2]);
const headers = { Authorization: `Bearer ${process.env.AUTOMORPH_GATEWAY_TOKEN}` };
const seen = { questions: [], progress: [], statuses: [] };
const client = new Client({ name: "test", version: "1" }, { capabilities: { elicitation: {} } });
client.setRequestHandler(ElicitRequestSchema, ({ params }) => {
  seen.questions.push(params.message);
  return { action: "accept", content: {} };
});
await client.connect(
  entry.url
    ? new StreamableHTTPClientTransport(new URL(entry.url), { requestInit: { headers } })
    : new StdioClientTransport(entry),
);

async function call(name, args) {
  const onprogress = ({ message }) => seen.progress.push(message);
  return client.callTool({ name, arguments: args }, undefined, { onprogress, resetTimeoutOnProgress: true });
}

async function callAsTask(name, args) {
  for await (const message of client.experimental.tasks.callToolStream({ name, arguments: args })) {
    if (message.type === "error") throw message.error;
    if (message.type === "result") return message.result;
    seen.statuses.push(message.task.status);
  }
}

function dataOf(reply) {
  if (reply.isError) throw new Error(reply.content[0].text);
  return reply.structuredContent;
}

await client.listTools(); // from now on the client checks replies against the output schemas
const hire = process.argv[3] === "task" ? callAsTask : call;
const { job_id, digest } = dataOf(await hire("hire", { task: "say hello", budget: 5000 }));
const job = dataOf(await call("judge_job", { job_id, digest, accept: true }));
console.log(JSON.stringify({ job, ...seen }));
await client.close();
