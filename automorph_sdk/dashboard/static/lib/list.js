// Lists that change under a person's eyes without losing what they have opened, typed or focused.

import { el, fill, set } from "./dom.js";

const focusable = (row) => [row, ...row.querySelectorAll("summary, button, a")];

/**
 * Make `container` show `items`. A row is rebuilt, by `render(item, keep)`, only when its item has changed.
 * `keep(name, make)` gives a part that outlives such rebuilding.
 */
export function showList(container, items, keyOf, render) {
  const keys = new Set(items.map(keyOf));
  const rows = new Map([...container.children].map((row) => [row.key, row]));
  for (const [key, row] of rows) if (!keys.has(key)) row.remove();
  items.forEach((item, index) => {
    const [key, version] = [keyOf(item), JSON.stringify(item)];
    const [old, focused] = [rows.get(key), document.activeElement];
    if (old?.version === version && container.children[index] === old) return;
    const place = old?.contains(focused) ? focusable(old).indexOf(focused) : -1;
    const scrolled = [...(old?.querySelectorAll(".scrolls") ?? [])].map((part) => [part, part.scrollTop]);
    const row = old?.version === version ? old : rebuilt(item, old, render);
    Object.assign(row, { key, version });
    if (container.children[index] !== row) container.insertBefore(row, container.children[index] ?? null);
    for (const [part, top] of scrolled) part.scrollTop = top;
    (row.contains(focused) ? focused : focusable(row)[place])?.focus({ preventScroll: true });
  });
}

function rebuilt(item, old, render) {
  const kept = old?.kept ?? new Map();
  const keep = (name, make) => kept.get(name) ?? kept.set(name, make()).get(name);
  const row = Object.assign(render(item, keep), { kept, open: old?.open });
  row.build?.();
  old?.replaceWith(row);
  return row;
}

/** A titled list, with words for having no rows and a place for the failure to read them. */
export function panel(id, title, { empty, keyOf = (item) => item.id, render, actions }) {
  const heading = set(el(`h2#${id}-title`, title), { tabindex: -1 });
  const [summary, content, failure] = [el("span.summary"), el("div.content"), el("p.failure")];
  const nothing = el("p.empty");
  const header = el("header", heading, summary, actions && el("div.actions", actions));
  const node = set(el(`section#${id}.panel`, header, failure, content, nothing), {
    "aria-labelledby": heading.id,
  });
  return Object.assign(node, {
    summarise: (...words) => fill(summary, words),
    fail: (error) => fill(failure, `This cannot be read: ${error.message}`),
    show(items, whenEmpty = empty) {
      const hadFocus = content.contains(document.activeElement);
      fill(failure);
      showList(content, items, keyOf, render);
      const words = items.length === 0 && whenEmpty;
      if (nothing.words !== words) fill(nothing, words).words = words;
      if (hadFocus && document.activeElement === document.body) heading.focus({ preventScroll: true });
    },
  });
}
