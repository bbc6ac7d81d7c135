// From an HTTP body, JSON or SSE, to the fields of an answer.
import { Failure, NO_ANSWER, REFUSED, UNTRUSTED } from "./failure.mjs";
import { isObject, parseObject } from "./json.mjs";

// The JSON-RPC errors that come before a tool runs: parse, request, method and parameters.
const REFUSALS = [-32700, -32600, -32601, -32602];
// MCP servers check an answer against its schema after the tool has run, and report a mismatch as an error.
const FAILED_AFTER_RUNNING = /Output validation error|structured content|tools\/call result/i;

/** The data of each complete event. */
function* events(stream) {
  let data = [];
  for (const line of stream.split(/\r\n|\r|\n/).slice(0, -1)) {
    if (line.startsWith("data:")) data.push(line.slice("data:".length));
    if (line) continue;
    if (data.join("").trim()) yield data.join("\n");
    data = [];
  }
}

/** Return the result of request `id`. The shell turns NO_ANSWER into "outcome unknown" after a write. */
export function resultOf(body, contentType, id, writes) {
  for (const text of /^text\/event-stream/i.test(contentType) ? events(body) : [body]) {
    const { id: answered, method, result, error } = parseObject(text, `the ${contentType} answer`, NO_ANSWER);
    if (answered !== id || method !== undefined) continue;
    if (isObject(result)) return result;
    if (!error) continue;
    const didNotRun = REFUSALS.includes(error.code) && !FAILED_AFTER_RUNNING.test(error.message);
    throw new Failure(writes && !didNotRun ? NO_ANSWER : REFUSED, `${error.message}`);
  }
  throw new Failure(NO_ANSWER, "the server's reply holds no answer to this request");
}

export function fieldsOf({ isError, structuredContent, content }, writes) {
  if (!isError && isObject(structuredContent)) return structuredContent;
  const blocks = Array.isArray(content) ? content : [];
  const texts = blocks.map((block) => block?.text).filter((text) => typeof text === "string");
  if (isError) {
    const words = texts.join(" ") || "refused, with no reason given";
    throw new Failure(writes && FAILED_AFTER_RUNNING.test(words) ? NO_ANSWER : REFUSED, words);
  }
  const json = texts.find((text) => /^\s*\{/.test(text));
  return json ? parseObject(json, "the answer", UNTRUSTED) : { text: texts.join("\n") };
}
