// Spending and earnings, day by day, and the accounts to download.

import { download, get } from "../lib/api.js";
import { button, el, set } from "../lib/dom.js";
import { amount, day, sentence, sum } from "../lib/format.js";
import { panel } from "../lib/list.js";
import { watch } from "../lib/live.js";
import { playTag } from "./jobs.js";

const SIDES = ["spent", "earned"];

export function cashflowPanel({ signal }) {
  const list = panel("cashflow", "Spending and earnings", {
    empty: "No money has moved in the last 30 days.",
    keyOf: (series) => `${series.chain} ${series.play_money}`,
    render: chart,
    actions: button("button", "Accounts as CSV", () => download("accounts.csv", "accounts.csv")),
  });
  list.summarise("last 30 days, by UTC day");
  watch(() => get("accounts/days"), list.show, { fail: list.fail, signal });
  return list;
}

function chart(series) {
  const { chain, days } = series;
  const highest = days
    .flatMap((each) => SIDES.map((side) => BigInt(each[side])))
    .reduce((a, b) => (a > b ? a : b));
  const total = (side) => amount(sum(days.map((each) => each[side])), chain);
  const bar = (side, value) => {
    const node = el(`span.${side}`);
    node.style.height = value > 0 ? `max(2px, ${(100 * Number(value)) / Number(highest)}%)` : 0;
    return node;
  };
  const column = (each) =>
    set(
      el(
        "div",
        SIDES.map((side) => bar(side, each[side])),
      ),
      {
        title: `${day(each.day)}: ${SIDES.map((side) => `${amount(each[side], chain)} ${side}`).join(", ")}`,
      },
    );
  const label = SIDES.map((side) => `${total(side)} ${side}`).join(" and ");
  return el(
    "article.card",
    el("header", el("h4", sentence(chain), " ", playTag(series))),
    el(
      "div.totals",
      SIDES.map((side) => el("p.figure", el("strong", total(side)), el(`span.key.${side}`, side))),
    ),
    el(
      "figure",
      el("p", amount(highest, chain)),
      set(el("div.bars", days.map(column)), { role: "img", "aria-label": label }),
      el("p", el("span", day(days[0].day)), el("span", "today")),
    ),
  );
}
