// Jobs and their steps.

import { get } from "./api.js";
import { nameJobs } from "./approvals.js";
import { badge, button, disclosure, el, facts, fill, find, showPanel, tree } from "./dom.js";
import { ago, amount, clock, sentence } from "./format.js";
import { runActions } from "./runs.js";

const STATES = {
  draft: ["Draft"],
  bidding: ["Taking bids", "busy"],
  chosen: ["To be paid", "busy"],
  unsure: ["Payment unsure", "bad"],
  paid: ["Paid", "busy"],
  bid: ["Bid placed", "busy"],
  working: ["Working", "busy"],
  delivered: ["Delivered", "warn"],
  refund_due: ["Refund due", "warn"],
  released: ["Released", "good"],
  earned: ["Earned", "good"],
  failed: ["Failed", "bad"],
  unpaid: ["Unpaid", "bad"],
};
// The states in which a buyer's job may wait for its owner, and the commands that move it on.
const NEXT = { unsure: ["resume"], delivered: ["release", "reject"], refund_due: ["refund"] };
const LONGEST_TITLE = 200;

export function showJobs(jobs) {
  showPanel("jobs", jobs, (job) => job.id, row);
  nameJobs(jobs);
  const open = jobs.filter((job) => !job.finished).length;
  fill(find("#jobs .summary"), open > 0 && `${open} open`);
}

function row(job) {
  const [label, tone] = STATES[job.state] ?? [sentence(job.state)];
  const other =
    job.role === "seller"
      ? "Selling"
      : job.provider_name
        ? ["Buying from ", el("bdi", job.provider_name)]
        : "Buying";
  const summary = [
    el(
      "span.title",
      el("span.clipped", job.task.slice(0, LONGEST_TITLE)),
      el("small.clipped", ago(job.updated), " · ", other),
    ),
    el(
      "span.amount",
      job.price === null ? `up to ${amount(job.budget, job.chain)}` : amount(job.price, job.chain),
    ),
    job.halted && !job.finished ? badge("Halted", "bad") : badge(label, tone),
  ];
  return disclosure("details.job", summary, () => body(job));
}

function result(job) {
  const load = async () =>
    fill(holder, el("div.arguments", tree((await get(`jobs/${job.id}/result`)).result)));
  const holder = el("div", button("button", "Show the result", load));
  return holder;
}

function body(job) {
  const step = ({ at, name, detail }) =>
    el("li", el("strong", sentence(name.replaceAll("_", " "))), el("span", detail), clock(at));
  const id = (value) => value && el("code", value);
  const commands = job.role === "buyer" ? NEXT[job.state] : null;
  return [
    el("ol.steps", job.steps.map(step)),
    facts([
      ["Task", el("span.text", job.task)],
      ["Result", job.digest && result(job)],
      ["Reason", job.reason && el("span.text", job.reason)],
      [
        "Next",
        commands?.map((verb, index) => [
          index > 0 && " or ",
          id(`automorph jobs ${verb} ${job.id.slice(0, 8)}`),
        ]),
      ],
      ["Budget", amount(job.budget, job.chain)],
      ["Bid fee", job.fee && amount(job.fee, job.chain)],
      ["Refund from", job.refund_matures],
      ["Buyer", job.role === "seller" && id(job.buyer)],
      ["Seller", job.role === "buyer" && id(job.provider)],
      ["Request", id(job.request_id)],
      ["Part of", id(job.parent)],
      ["Job", id(job.id)],
    ]),
    runActions(job.id, !job.finished && !job.halted && "Halt this job"),
  ];
}
