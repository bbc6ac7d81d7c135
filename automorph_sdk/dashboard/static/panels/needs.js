// The one list of all that waits for a person.

import { post, withQuery } from "../lib/api.js";
import { badge, button, el, find, line, link, quoted, set } from "../lib/dom.js";
import { count, plural, sentence } from "../lib/format.js";
import { panel } from "../lib/list.js";
import { command, latest, subscribe } from "../lib/live.js";
import { approvalCard } from "./approvals.js";
import { decisionCard } from "./decisions.js";
import { addressOf } from "./jobs.js";

// A card that has just moved may be under a click that was aimed at another.
const SETTLE_MS = 700;
const CARDS = { approval: approvalCard, job: decisionCard, pause: pauseCard, idle: idleCard };

export const cardsOf = (kind, subjects = []) => subjects.map((about) => ({ kind, about }));

export function cardsPanel(empty) {
  const render = (item, keep) => CARDS[item.kind](item.about, keep);
  const keyOf = ({ kind, about }) => `${kind} ${about.id}`;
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
      ...cardsOf("approval", approvals.oldest),
      ...cardsOf("pause", needs.paused),
      ...cardsOf("job", needs.jobs),
    ];
    const idle = cardsOf("idle", needs.idle?.jobs.length ? [needs.idle] : []);
    const waiting = (approvals.waiting ?? 0) + (needs.waiting ?? 0);
    if (latest.approvals && latest.needs) list.show([...cards, ...idle]);
    list.summarise(
      waiting > 0 && badge(`${count(waiting)} waiting`, "warn"),
      waiting > cards.length && ` ${cards.length} are shown; the rest follow as you answer`,
    );
    if (approvals.error ?? needs.error) list.fail(approvals.error ?? needs.error);
  }

  for (const part of ["approvals", "needs"]) subscribe(part, show, { fail: show, signal });
  return list;
}

function pauseCard({ id: batch, reason }) {
  return el(
    "article.card.pause",
    el("header", el("h3", "The batch ", el("strong", quoted(batch)), " is paused")),
    el(
      "p",
      `${sentence(reason)}. Look at the `,
      link("a", withQuery("#/jobs", { batch }), "batch's results"),
      " first.",
    ),
    el(
      "footer",
      button("button.primary", "Let it go on", () => post("unpause", { batch })),
    ),
  );
}

function idleCard({ jobs, more }) {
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
