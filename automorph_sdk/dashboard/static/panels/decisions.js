// A job that waits for a person. The page records the decision; the job's process or a worker carries it out.

import { post } from "../lib/api.js";
import { block, button, code, el, facts, input, joined, link, set, toast } from "../lib/dom.js";
import { ago, amount, sentence } from "../lib/format.js";
import { idleWarning } from "./approvals.js";
import { addressOf, playTag, price, refundTime, jobCommand, seller } from "./jobs.js";
import { resultViewer } from "./result.js";

const DECIDED = {
  release: "to release the money",
  reject: "to reject the result",
  paid: "that it was paid",
  not_paid: "that it was not paid",
  retry: "to try again",
  cancel: "to cancel the job",
  refund: "to take the refund",
};
const WAYS_OUT = { cancel: "Cancel the job", retry: "Try again", refund: "Take the refund" };
// The actions that need the key or further facts, and their commands.
const COMMANDS = { correct: "correct", pay_again: "pay-again", confirm_refund: "refund" };

export function decide(job, kind, field) {
  return async () => {
    await post(`jobs/${job.id}/decision`, {
      kind,
      value: field?.value.trim() || null,
      digest: job.digest,
      updated: job.updated,
    });
    toast(`Recorded: you decided ${DECIDED[kind]}.`);
  };
}

function verdict(job, keep) {
  // Each is made anew for another result, which must be read before it can be judged.
  const controls = keep(`verdict ${job.digest}`, () => {
    const reason = input("Reason to reject (optional)", { "aria-label": "Reason" });
    const release = job.price ? `Release ${price(job)}` : "Accept";
    const footer = el(
      "footer",
      reason,
      button("button", "Reject", decide(job, "reject", reason)),
      button("button.primary", release, decide(job, "release")),
    );
    return Object.assign(footer, { hidden: true });
  });
  return {
    title: ["Judge the result from ", seller(job), ", for ", el("strong", price(job))],
    body: keep(`result ${job.digest}`, () => resultViewer(job, () => (controls.hidden = false))),
    controls,
  };
}

function payment(job, keep) {
  const { amount: due, address, purpose } = job.in_doubt ?? {};
  const txid = keep(`txid ${job.updated}`, () =>
    input("Transaction id, if it was paid", { "aria-label": "Transaction id" }),
  );
  return {
    title: ["Did ", el("strong", due ? amount(due, job.chain) : price(job)), " leave the wallet?"],
    facts: [
      ["Seller", seller(job)],
      ["Payment", address && [`The ${purpose}, to `, code(address)]],
    ],
    body: el("p.muted", "Look in the wallet first. If you say that it was not paid, it is paid again."),
    controls: el(
      "footer",
      txid,
      button("button", "It was not paid", decide(job, "not_paid")),
      button("button.primary", "It was paid", decide(job, "paid", txid)),
    ),
  };
}

function stuck(job) {
  const money = el("strong", price(job));
  const byHand = Object.entries(COMMANDS)
    .filter(([action]) => job.actions.includes(action))
    .map(([, verb]) => jobCommand(verb, job));
  const ways = Object.entries(WAYS_OUT).filter(([kind]) => job.decisions.includes(kind));
  const choice = ([kind, label], index) =>
    button(index === ways.length - 1 ? "button.primary" : "button", label, decide(job, kind));
  return {
    title:
      job.refund_ready || !job.needs
        ? ["A refund of ", money, job.refund_ready ? " can be taken" : " is probably ready"]
        : ["A job of ", money, " is stuck"],
    facts: [
      ["Seller", job.provider && seller(job)],
      ["Refund", refundTime(job)],
      ["By hand", byHand.length > 0 && joined(byHand, " or ")],
    ],
    controls: ways.length > 0 && el("footer", ways.map(choice)),
  };
}

export function decided({ decision, idle, halted }) {
  const next = halted ? "It waits until the halt is lifted." : idle ? "" : "It is being carried out.";
  return el(
    "p.notice.busy",
    el("strong", `You decided ${DECIDED[decision.kind]}`),
    " ",
    ago(decision.at),
    `. ${next}`,
  );
}

export function decisionCard(job, keep) {
  const question = ({ verdict, payment }[job.needs] ?? stuck)(job, keep);
  const why = job.problem ?? job.reason;
  const card = el(
    "article.card.decision",
    el("header", el("h3", question.title, " ", playTag(job)), el("span.muted", ago(job.updated))),
    facts([
      ["For", link("a.scrolls.task", addressOf(job), block(job.task))],
      ["Why", why && block(why)],
      ...(question.facts ?? []),
    ]),
    question.body,
    job.decision && decided(job),
    job.decision && job.idle && idleWarning(job),
    !job.decision &&
      job.steps.at(-1)?.name === "undone" &&
      el("p.notice.bad", sentence(job.steps.at(-1).detail)),
    // Until something takes a decision up, another can replace it.
    (!job.decision || job.idle) && question.controls,
  );
  return set(card, { "aria-label": `Job ${job.id}` });
}
