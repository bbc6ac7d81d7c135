// Other agents' text: shown as it was written, but for the characters that could hide or reorder it.

const scripts = (names) =>
  `[${names
    .split(" ")
    .map((name) => `\\p{scx=${name}}`)
    .join("")}]`;
const RIGHT_TO_LEFT = scripts("Hebrew Arabic Syriac Thaana Nko Adlam");
const JOINING = scripts("Arab Syrc Nkoo Mong Deva Beng Guru Gujr Orya Taml Telu Knda Mlym Sinh Mymr Khmr");
const DIRECTION_MARK = "[\\u200e\\u200f\\u061c]";
// The invisible characters that ordinary writing needs, each only where it is needed.
const NEEDED = [
  "\\r?\\n|\\t",
  "(?=\\p{Emoji})\\p{RGI_Emoji}",
  "\\p{Extended_Pictographic}[\\ufe0e\\ufe0f]",
  `(?<=${JOINING})[\\u200c\\u200d]`,
  `(?<=${RIGHT_TO_LEFT}[\\p{P} ]{0,3})${DIRECTION_MARK}`,
  `${DIRECTION_MARK}(?=[\\p{P} ]{0,3}${RIGHT_TO_LEFT})`,
  "(?<=\\p{Ideographic})\\p{Variation_Selector}",
  "[\\u0600-\\u0605\\u06dd]",
];
const SUSPECT = "[\\p{C}\\p{Zl}\\p{Zp}\\p{Default_Ignorable_Code_Point}]";
const ANY_SUSPECT = new RegExp(`[${SUSPECT}--[\\n\\t]]`, "v");
const NEEDED_OR_SUSPECT = new RegExp(`${NEEDED.join("|")}|(${SUSPECT})`, "gv");
// Past this many, they are spelt out in plain text: an element each would stall the page.
const MOST_MARKS = 200;
const GRAPHEMES = new Intl.Segmenter();

/** The strings and marks that show `text`. */
export function visible(text) {
  if (!ANY_SUSPECT.test(text)) return [text];
  const parts = [];
  let start = 0;
  for (const { 1: suspect, index } of text.matchAll(NEEDED_OR_SUSPECT)) {
    if (!suspect) continue;
    parts.push(text.slice(start, index), codePoint(suspect));
    start = index + suspect.length;
  }
  parts.push(text.slice(start));
  if (parts.length > 2 * MOST_MARKS) return [parts.map((part, i) => (i % 2 ? `[${part}]` : part)).join("")];
  return parts.map((part, i) => (i % 2 ? mark(part) : part));
}

const codePoint = (character) => `U+${character.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")}`;

const mark = (textContent) => Object.assign(document.createElement("mark"), { textContent, dir: "ltr" });

/** The start of `text`, never ending inside a letter or an emoji. */
export function shorten(text, length = 200) {
  if (text.length <= length) return text;
  return `${text.slice(0, GRAPHEMES.segment(text).containing(length).index || length)}…`;
}
