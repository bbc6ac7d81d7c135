// The one list of all that waits for a person.

import { badge, el, find, line, link, set } from "../lib/dom.js";
import { count, plural } from "../lib/format.js";
import { panel } from "../lib/list.js";
import { command, latest, subscribe } from "../lib/live.js";
import { approvalCard } from "./approvals.js";
import { decisionCard } from "./decisions.js";
import { addressOf } from "./jobs.js";

// A card that has just moved may be under a click that was aimed at another.
const SETTLE_MS = 700;

export function cardsPanel(empty) {
  const render = ({ approval, job, idle, more }, keep) =>
    approval ? approvalCard(approval, keep) : job ? decisionCard(job, keep) : idleCard(idle, more);
  const keyOf = ({ approval, job }) => (approval ?? job)?.id ?? "idle";
  const list = panel("needs", "Needs you", { empty, keyOf, render });
  const show = list.show;
  list.show = (items) => {
    show(items);
    for (const card of find(".content", list).children) settleIfMoved(card, list);
  };
  return list;
}

function settleIfMoved(card, list) {
  const place = `${card.offsetTop - list.offsetTop} ${card.offsetHeight}`;
  if (card.place === place) return;
  card.place = place;
  for (const control of card.querySelectorAll("footer button")) {
    clearTimeout(set(control, { "aria-disabled": "true" }).settling);
    control.settling = setTimeout(() => control.removeAttribute("aria-disabled"), SETTLE_MS);
  }
}

export function needsPanel({ signal }) {
  const list = cardsPanel("Nothing waits for you. Approvals, results to judge and stuck jobs appear here.");

  function show() {
    const { approvals = {}, needs = {} } = latest;
    const cards = [
      ...(approvals.oldest ?? []).map((approval) => ({ approval })),
      ...(needs.jobs ?? []).map((job) => ({ job })),
    ];
    const waiting = (approvals.waiting ?? 0) + (needs.waiting ?? 0);
    if (latest.approvals && latest.needs)
      list.show([...cards, ...(needs.idle?.length ? [{ idle: needs.idle, more: needs.more_idle }] : [])]);
    list.summarise(
      waiting > 0 && badge(`${count(waiting)} waiting`, "warn"),
      waiting > cards.length && ` ${cards.length} are shown; the rest follow as you answer`,
    );
    if (approvals.error ?? needs.error) list.fail(approvals.error ?? needs.error);
  }

  for (const part of ["approvals", "needs"]) subscribe(part, show, { fail: show, signal });
  return list;
}

function idleCard(jobs, more) {
  return el(
    "article.card.idle",
    el(
      "header",
      el("h3", "Nothing is working on ", el("strong", more && "more than ", plural(jobs.length, "open job"))),
    ),
    el(
      "ul",
      jobs.map((job) => el("li", link("a", addressOf(job), line(job.task)))),
    ),
    el("p", "Start ", command("worker"), ", or open a job to see the command that resumes it."),
  );
}
