// The one Node process of a run; it alone holds the private key. A line on stdin says that an operation
// waits in the work folder, and a line on stdout gives its status, value and hint.
import fs from "node:fs";
import { agentOperations } from "./agent.mjs";
import { callOperations } from "./call.mjs";
import { BROKEN, STORE } from "./failure.mjs";
import { printable } from "./json.mjs";
import { read } from "./work.mjs";

const operations = { ...agentOperations, ...callOperations };

while (fs.readSync(0, Buffer.alloc(1))) {
  let reply;
  try {
    const [name, ...words] = read("operation").toString().split("\0").slice(0, -1);
    reply = [0, (await operations[name](...words)) ?? ""];
  } catch (error) {
    reply = [error.status ?? (error.syscall ? STORE : BROKEN), error.message.slice(0, 2000), error.hint ?? ""];
  }
  fs.writeFileSync(1, `${reply.map((part) => printable(String(part))).join("\t")}\n`);
}
