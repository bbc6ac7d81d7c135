// The private folder through which the shell, jq, curl and the helper hand data to each other.
import fs from "node:fs";
import { join } from "node:path";
import { INVALID } from "./failure.mjs";
import { decode, printable } from "./json.mjs";

const folder = process.argv[2];

export const read = (name) => fs.readFileSync(join(folder, name));
export const write = (name, data) => fs.writeFileSync(join(folder, name), data);
export const inputText = () => decode(read("input"), "the input", INVALID);
export const print = (value) => write("output", `${printable(JSON.stringify(value))}\n`);
