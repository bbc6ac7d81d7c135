// Our own record of each seller, the latest hired first.

import { withQuery } from "../lib/api.js";
import { badge, el, joined, line, link } from "../lib/dom.js";
import { ago, amount, count } from "../lib/format.js";
import { panel } from "../lib/list.js";
import { latest } from "../lib/live.js";
import { PAGE, searchable } from "../lib/search.js";
import { playTag } from "../panels/jobs.js";

const OUTCOMES = { accepted: "good", rejected: "bad", late: "warn" };

export function sellersPage(route) {
  const list = panel("sellers", "Sellers", {
    empty: "No seller has a record yet. Each job that is accepted, rejected or late adds to one.",
    keyOf: ({ agent, seller, chain }) => JSON.stringify([agent, seller, chain]),
    render: row,
  });
  list.summarise("from your own jobs, not the marketplace's ratings");
  const cursor = (rows, query) => rows.length === PAGE && { offset: Number(query.offset ?? 0) + PAGE };
  const marked = (record) => ({ ...record, play_money: latest.money?.play_chains?.includes(record.chain) });
  const show = (records, whenEmpty) => list.show(records.map(marked), whenEmpty);
  return searchable(list, { route, path: "sellers", cursor, show });
}

function row(record) {
  const { seller, name, chain, mean_price: mean, failing } = record;
  const about = [
    failing && el("span.bad.toned", "Keeps failing, so its bids are passed over"),
    ago(record.last_at),
    mean !== null && `${amount(mean, chain)} a job`,
  ];
  const outcomes = Object.entries(OUTCOMES).map(
    ([outcome, tone]) => record[outcome] > 0 && badge(`${count(record[outcome])} ${outcome}`, tone),
  );
  return link(
    "a.job.seller",
    withQuery("#/jobs", { provider: seller }),
    el("span.title", line(name || seller), el("small.clipped", joined(about))),
    el("span.amount", `${amount(record.paid, chain)} paid`, playTag(record)),
    el("span.badges", outcomes),
  );
}
