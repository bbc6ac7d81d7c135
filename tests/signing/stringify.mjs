// For each line of JSON on stdin, print in hex the bytes that a JavaScript marketplace would MAC.
import { createInterface } from "node:readline";

for await (const line of createInterface({ input: process.stdin })) {
  const payload = JSON.parse(line);
  delete payload.hmac;
  console.log(Buffer.from(JSON.stringify(payload, Object.keys(payload).sort())).toString("hex"));
}
