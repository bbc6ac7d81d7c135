// Each budget: what is left, a chart of the day's spending, and a meter for each limit.

import { badge, el, set, showPanel } from "./dom.js";
import { amount, duration, sentence } from "./format.js";

// The chart shows the shortest of these spans that holds all of the last day's spending.
const SPANS = [5, 10, 30, 60, 180, 360, 720, 1440].map((minutes) => 60 * minutes);
const [WIDTH, HEIGHT] = [400, 100];
const NEARLY_SPENT = 0.8;

export function showBudgets(budgets) {
  // A unit that is closed and unused needs only a line, at the end.
  const ordered = [...budgets].sort((a, b) => isClosed(a) - isClosed(b));
  showPanel("budgets", ordered, ({ holder, unit }) => JSON.stringify([holder, unit]), card);
}

const isClosed = (budget) => !budget.spent_total && [budget.per_day, budget.total].includes(0);

function card(budget) {
  const { unit, holder, left, per_call: perCall, per_day: perDay } = budget;
  const title = el("h3", sentence(unit), holder && el("span.muted", ` · token ${holder}`));
  if (isClosed(budget))
    return el("article.budget.closed", el("header", title, el("span.muted", "Nothing may be spent")));
  const [figure, meaning] = left === null ? [budget.spent_total, " spent, with no limit"] : [left, " left"];
  return el(
    "article.budget",
    el(
      "header",
      title,
      left === 0
        ? badge("Used up", "bad")
        : perCall !== null && el("span.muted", `up to ${amount(perCall, unit)} a call`),
    ),
    el("p.figure", el("strong", amount(figure, unit)), el("span.muted", meaning)),
    budget.history.length > 0 && chart(budget),
    meter("Last 24 hours", budget.spent_day, perDay, unit),
    meter("In total", budget.spent_total, budget.total, unit),
  );
}

function meter(label, spent, limit, unit) {
  const text = limit === null ? amount(spent, unit) : `${amount(spent, unit)} of ${amount(limit, unit)}`;
  const line = el("p", el("span.muted", label), el("span", text));
  if (limit === null) return el("div.meter", line);
  const share = Number(limit) ? Math.min(1, Number(spent) / Number(limit)) : 1;
  const bar = el(`div.${share === 1 ? "bad" : share >= NEARLY_SPENT ? "warn" : ""}`);
  bar.style.width = `${100 * share}%`;
  const track = {
    role: "meter",
    "aria-label": label,
    "aria-valuenow": Math.round(100 * share),
    "aria-valuetext": text,
  };
  return el("div.meter", line, set(el("div.track", bar), track));
}

/** The running sum of the last day's spending, under a line at what the tighter limit lets it reach. */
function chart({ history, unit, left, spent_day: spentDay }) {
  const now = Date.now() / 1000;
  const span = SPANS.find((seconds) => now - history[0][0] < seconds) ?? SPANS.at(-1);
  const ceiling = left === null ? null : BigInt(spentDay) + BigInt(left);
  const top = Number(ceiling ?? spentDay) || 1;
  let sum = 0;
  const steps = history.map(([at, spent]) => {
    sum += Number(spent);
    return `H${WIDTH * Math.max(0, 1 - (now - at) / span)} V${HEIGHT * Math.max(0, 1 - sum / top)}`;
  });
  const line = `M0 ${HEIGHT} ${steps.join(" ")} H${WIDTH}`;
  const picture = svg("svg", {
    viewBox: `0 0 ${WIDTH} ${HEIGHT}`,
    preserveAspectRatio: "none",
    role: "img",
    "aria-label": `${amount(spentDay, unit)} spent in the last ${duration(span)}`,
  });
  picture.append(
    svg("path", { class: "area", d: `${line} V${HEIGHT} Z` }),
    svg("path", { class: "line", d: line }),
  );
  if (left) picture.append(svg("path", { class: "limit", d: `M0 0 H${WIDTH}` }));
  return el(
    "figure",
    el("p", left ? `Limit at ${amount(ceiling, unit)}` : amount(spentDay, unit)),
    picture,
    el("p", el("span", `${duration(span)} ago`), el("span", "now")),
  );
}

const svg = (tag, attributes) => set(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes);
