// The profile's files, in the formats that `automorph` reads and writes.
import { createHash, randomUUID } from "node:crypto";
import fs from "node:fs";
import { dirname, join } from "node:path";
import { Failure, INVALID, STORE } from "./failure.mjs";
import { decode, parseObject } from "./json.mjs";

const VERSION = 1;
const AGE_FILE = /^\s*(age-encryption\.org|-----BEGIN AGE)/;
// By then a replayed blob fails on its age.
const REMEMBER_MS = 10 * 60 * 1000;

export const damaged = (path, cause) =>
  new Failure(
    STORE,
    `cannot use ${path}: ${cause}`,
    "Mend the file or restore it from a backup. Do not delete it: it may hold the only copy of a key.",
  );

export const keyOutOfReach = (where) =>
  new Failure(
    INVALID,
    `the profile's key is ${where}, and this client reads only a plain key in identity.json`,
    "Use the Python package's command, automorph, with this profile.",
  );

/** Return the file's fields, or undefined if there is no such file. */
export function readSaved(path, ...required) {
  let bytes, fields;
  try {
    bytes = fs.readFileSync(path);
    fields = parseObject(decode(bytes, "it", STORE), "it", STORE);
  } catch (error) {
    if (error.code === "ENOENT") return undefined;
    if (AGE_FILE.test(bytes?.toString("latin1", 0, 80))) throw keyOutOfReach("encrypted");
    throw damaged(path, error.message);
  }
  if (fields.encryptedKey) throw keyOutOfReach("encrypted");
  if (fields.publicKey && !fields.privateKey) throw keyOutOfReach("kept elsewhere");
  if (fields.version !== VERSION) {
    throw damaged(path, `its version is ${fields.version}, and this release reads ${VERSION}`);
  }
  const missing = required.find((name) => !fields[name]);
  if (missing) throw damaged(path, `it has no ${missing}`);
  return fields;
}

/** Write a private file whole and durably, or return false if it exists. */
export function createSaved(path, fields) {
  const temporary = `${path}.${randomUUID()}.tmp`;
  fs.mkdirSync(dirname(path), { recursive: true, mode: 0o700 });
  try {
    const text = `${JSON.stringify({ version: VERSION, ...fields }, null, 2)}\n`;
    fs.writeFileSync(temporary, text, { mode: 0o600, flag: "wx", flush: true });
    fs.linkSync(temporary, path);
    const folder = fs.openSync(dirname(path));
    fs.fsyncSync(folder);
    fs.closeSync(folder);
    return true;
  } catch (error) {
    if (error.code === "EEXIST") return false;
    throw error;
  } finally {
    fs.rmSync(temporary, { force: true });
  }
}

/** Each run is a new process, so the ids that were created lately are kept as files. */
export function isNewId(directory, id) {
  const folder = join(directory, "created");
  const marker = join(folder, createHash("sha256").update(id).digest("hex"));
  if (fs.existsSync(marker)) return false;
  try {
    if (!createSaved(marker, {})) return false;
    for (const path of fs.readdirSync(folder).map((name) => join(folder, name))) {
      const age = Date.now() - fs.statSync(path, { throwIfNoEntry: false })?.mtimeMs;
      if (age > REMEMBER_MS) fs.rmSync(path, { force: true });
    }
  } catch (error) {
    // The write has happened, and a read-only profile must not cost the caller its answer.
    console.error(`warning: a replay of this answer would go unnoticed: ${error.message}`);
  }
  return true;
}
