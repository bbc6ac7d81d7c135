// The journal, newest first, and its verdict. While a person reads, new entries wait behind a button.

import { get, post, saveExport } from "./api.js";
import { badge, button, disclosure, el, facts, fill, find, onPress, showPanel, toast, tree } from "./dom.js";
import { ago, amount, clock, count, plural, sentence } from "./format.js";

const PAGE = 50;
const LONGEST_SUMMARY = 300;
const VERDICTS = { checking: "busy", trusted: "good", failed: "bad", unknown: "warn" };
const TONES = new Map([
  ["alert", "warn"],
  ["approval_requested", "warn"],
  ["halt", "bad"],
  ["run_failed", "bad"],
]);

/** The newest entries, and those on show; both oldest first. */
let latest = [];
let shown = [];
let isFollowing = true;
/** The run whose entries alone are on show. */
let run = null;

export function addEntries(entries) {
  const follows = entries[0]?.prev === latest.at(-1)?.hash;
  latest = [...(follows ? latest : []), ...entries].slice(-PAGE);
  if (find("#journal details[open]") || find("#journal .scroller").scrollTop > 0) isFollowing = false;
  show(isFollowing ? latest : shown);
}

export async function showRun(id) {
  const entries = await get("journal", { run: id, limit: PAGE });
  [run, isFollowing] = [id, false];
  show(entries);
  find("#journal .scroller").scrollTop = 0;
  find("#journal h2").focus();
}

function show(entries) {
  shown = entries;
  showPanel("journal", [...shown].reverse(), (entry) => entry.hash, row);
  find("#older").hidden = shown.length < PAGE || shown[0].position === 1;
  const behind = (latest.at(-1)?.position ?? 0) - (shown.at(-1)?.position ?? 0);
  const label = run
    ? "Show all runs"
    : behind > 0
      ? `Show ${plural(behind, "new entry", "new entries")}`
      : "Back to live";
  fill(find("#newest"), label).hidden = isFollowing;
}

onPress(find("#newest"), () => {
  [run, isFollowing] = [null, true];
  for (const open of document.querySelectorAll("#journal details[open]")) open.open = false;
  show(latest);
  find("#journal .scroller").scrollTop = 0;
  find("#journal h2").focus();
});

onPress(find("#older"), async () => {
  isFollowing = false;
  const from = shown;
  const older = await get("journal", { run, before: from[0].position, limit: PAGE });
  if (shown !== from) return;
  show([...older, ...shown]);
  find("#older").hidden ||= older.length < PAGE;
});

onPress(find("#export"), () => saveExport(null));

onPress(find("#verify"), async () => {
  const result = await post("verify");
  showVerdict(result);
  if (result.verdict === "trusted")
    toast(`Trusted: ${plural(result.entries, "entry", "entries")}, as they were written.`);
});

export function showVerdict({ verdict, entries, message, key, checked_in_full: checked }) {
  const label = find("#verdict");
  if (label.textContent !== sentence(verdict)) fill(label, sentence(verdict));
  label.className = `badge ${VERDICTS[verdict]}`;
  label.title = key ? `Signed by ${key}` : "";
  const isWhole = verdict === "trusted";
  fill(
    find("#journal .summary"),
    isWhole && [plural(entries, "entry", "entries"), ", checked in full ", ago(checked)],
  );
  const heading =
    verdict === "failed" ? "The journal cannot be trusted: " : "The journal cannot be checked: ";
  fill(find("#damage"), el("p", el("strong", heading), message)).hidden = isWhole || !message;
}

function row(entry) {
  const { position, kind, data } = entry;
  const isRefusal =
    data?.effect === "block" || (kind === "outcome" && data?.error) || data?.status === "denied";
  const summary = [
    el("span.position", count(position)),
    clock(entry.time),
    el("span.kind", badge(kind.replaceAll("_", " "), isRefusal ? "bad" : TONES.get(kind))),
    el("span.clipped", describe(entry).slice(0, LONGEST_SUMMARY)),
    el("code.clipped", entry.run),
  ];
  return disclosure("details.entry", summary, () => [
    entry.data_bytes ? largeData(entry) : el("div.arguments", tree(data)),
    facts([
      ["Run", entry.run && el("code", entry.run)],
      ["Hash", el("code", entry.hash)],
    ]),
  ]);
}

function largeData({ position, data_bytes: size }) {
  const load = async () => fill(holder, tree((await get(`journal/${position}`)).data));
  const holder = el("div.arguments", button("button", `Load ${count(size)} bytes`, load));
  return holder;
}

/** One line for an entry. Any program may write any data, so nothing is assumed of its shape. */
function describe({ kind, data, data_bytes: size }) {
  if (size) return `${count(size)} bytes of data`;
  const { action, step, spend, status, reasons, by, code, reason, run: halted, result } = data ?? {};
  if (kind === "halt" || kind === "resume") return words(halted ?? "everything", reason);
  const money =
    /^\d+$/.test(JSON.stringify(spend?.amount)?.replaceAll('"', "")) && typeof spend.unit === "string";
  const line = words(
    action,
    step,
    money && amount(spend.amount, spend.unit),
    status,
    typeof by === "string" && `by ${by}`,
    code,
    reasons,
    result,
  );
  return line || (kind.startsWith("run_") ? "" : JSON.stringify(data));
}

const words = (...parts) =>
  parts
    .flat()
    .filter((part) => part && typeof part === "string")
    .join(" · ");
