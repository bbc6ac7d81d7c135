// Building the page. A string only ever becomes a text node, so other agents' text stays text.

// Characters that show nothing or reorder the text around them, but for line ends and the glue in emoji.
const HARMLESS = /\r?\n|\t|(?<=\p{Extended_Pictographic})\ufe0f|\u200d(?=\p{Extended_Pictographic})/u;
const SUSPECT = /[\p{C}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}]/u;
const INVISIBLE = new RegExp(`((?!${HARMLESS.source})${SUSPECT.source})`, "u");
// Past this many, they are spelt out in plain text: an element each would stall the page.
const MOST_MARKS = 200;
// More columns of nested names would squeeze the values out of sight.
const MOST_COLUMNS = 3;
const TOAST_MS = 6000;

export const find = (selector, root = document) => root.querySelector(selector);

/** Make an element. `spec` is "tag.class.class"; children that are null, undefined, false or "" are left out. */
export function el(spec, ...children) {
  const [tag, ...classes] = spec.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes.filter(Boolean));
  return fill(node, ...children);
}

export function fill(node, ...children) {
  const content = document.createDocumentFragment();
  for (const child of children.flat(Infinity)) {
    if (child instanceof Node) content.append(child);
    else if (child || child === 0) content.append(...visible(String(child)));
  }
  node.replaceChildren(content);
  return node;
}

function visible(text) {
  const spell = (character) => `U+${character.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")}`;
  const parts = text.split(INVISIBLE);
  if (parts.length > 2 * MOST_MARKS)
    return [parts.map((part, i) => (i % 2 ? `[${spell(part)}]` : part)).join("")];
  return parts.map((part, i) => (i % 2 ? el("mark", spell(part)) : part));
}

export function set(node, attributes) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return node;
}

export const badge = (text, tone = "") => el(`span.badge.${tone}`, text);

export const button = (spec, label, action) => onPress(el(spec, label), action);

/** Run `action` on each press, one at a time, and show its failure. */
export function onPress(node, action) {
  node.addEventListener("click", async (event) => {
    // By the second half of a double click, another row may have moved under the pointer.
    if (event.detail > 1) return;
    // Unlike `disabled`, these leave the keyboard's focus where it is.
    if (node.matches("[aria-busy=true], [aria-disabled=true]")) return;
    node.setAttribute("aria-busy", "true");
    try {
      await action();
    } catch (error) {
      toast(error.message, "bad");
    } finally {
      node.removeAttribute("aria-busy");
    }
  });
  return node;
}

export function toast(text, tone = "") {
  const message = el(`p.${tone}`, text);
  fill(find("#toast"), message);
  setTimeout(() => message.remove(), tone === "bad" ? 3 * TOAST_MS : TOAST_MS);
}

/** A row that opens. Its body is built only then. */
export function disclosure(spec, summary, body) {
  const node = el(spec, el("summary", summary));
  node.build = () => node.open && node.children.length === 1 && node.append(el("div.body", body()));
  node.addEventListener("toggle", node.build);
  return node;
}

/** Make `container` show `items`. A row is rebuilt only when its item has changed, and stays open and focused. */
export function showList(container, items, keyOf, render) {
  const focusable = (row) => [...row.querySelectorAll("summary, button")];
  const keys = new Set(items.map(keyOf));
  const rows = new Map([...container.children].map((row) => [row.key, row]));
  for (const [key, row] of rows) if (!keys.has(key)) row.remove();
  items.forEach((item, index) => {
    const [key, version] = [keyOf(item), JSON.stringify(item)];
    const old = rows.get(key);
    const focus = old ? focusable(old).indexOf(document.activeElement) : -1;
    const row = old?.version === version ? old : Object.assign(render(item), { key, version });
    if (old && row !== old) {
      row.open = old.open;
      row.build?.();
      old.replaceWith(row);
    }
    if (container.children[index] !== row) container.insertBefore(row, container.children[index] ?? null);
    focusable(row)[focus]?.focus({ preventScroll: true });
  });
}

/** Show a panel's rows, or its words for having none. */
export function showPanel(id, items, keyOf, render) {
  showList(find(`#${id} .content`), items, keyOf, render);
  find(`#${id} > .empty`).classList.toggle("shown", items.length === 0);
}

/** A list of names and values. Pairs without a value are left out. */
export function facts(pairs) {
  return el(
    "dl",
    pairs.filter(([, value]) => value).map(([name, value]) => [el("dt", name), el("dd", value)]),
  );
}

/** Any JSON value, in full. */
export function tree(value, depth = 0) {
  if (typeof value === "string" && value.trim()) return el("span.text", value);
  const pairs = value && typeof value === "object" ? Object.entries(value) : [];
  if (!pairs.length) return el("span.literal", JSON.stringify(value));
  if (depth === MOST_COLUMNS) return el("code.text", JSON.stringify(value));
  const label = (name) => (Array.isArray(value) ? `[${name}]` : name);
  const list = facts(pairs.map(([name, item]) => [label(name), tree(item, depth + 1)]));
  list.className = "tree";
  return list;
}
