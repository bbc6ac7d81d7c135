/** Undoes the encodings in which text is commonly passed on, so that it can be searched for secrets. */

const START_OF_BASE64 = 1000;

/** Blanks out escapes such as `\n`, which would run into the next word. */
function unescaped(text: string): string {
  return text.replace(/\\[bfnrt]/g, " \n").replace(/\\u[0-9a-fA-F]{4}/g, "     \n");
}

function decoded(base64: string): string {
  return Buffer.from(base64, "base64").toString("latin1");
}

function isBase64(text: string): boolean {
  return text.length >= 12 && text.length % 4 === 0 && !/[^A-Za-z0-9+/]/.test(text.replace(/==?$/, ""));
}

/** Decodes each run of base64, on one line or wrapped. Zero bytes keep them apart. */
function decodedRuns(text: string): string {
  const start = /[\w+/\\-]{27}/g;
  const wholeLine = /[\w+/\\-]{40,100}[ \r]*\n[\s\\]*/y;
  const end = /[^\w+/\\-]|$/g;
  let runs = "";
  for (let found = start.exec(text); found; found = start.exec(text)) {
    end.lastIndex = wholeLine.lastIndex = found.index;
    while (wholeLine.test(text)) end.lastIndex = wholeLine.lastIndex;
    start.lastIndex = end.exec(text)?.index ?? text.length;
    runs += `${decoded(text.slice(found.index, start.lastIndex).replace(/[\s\\]/g, ""))}\0`;
  }
  return runs;
}

/** Yields the text with and without its escapes, then what the base64 in it stands for, and so on down. */
export function* readings(given: string): Generator<string> {
  for (let text = given; text; ) {
    const isWhole = isBase64(text);
    // A short key may be valid base64 by chance.
    const reading = isWhole ? text.slice(0, START_OF_BASE64) : unescaped(text);
    yield reading;
    if (!isWhole && reading !== text) yield text; // What looks like an escape may be part of a password.
    text = isWhole ? decoded(text) : decodedRuns(reading);
  }
}
