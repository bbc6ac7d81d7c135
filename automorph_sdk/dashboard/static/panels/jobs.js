// A job in few words: its state, its money and its other side, and the row that holds them.

import { badge, el, joined, line, link, quoted } from "../lib/dom.js";
import { ago, amount, count, minute, soon } from "../lib/format.js";
import { command } from "../lib/live.js";

export const STATES = {
  draft: ["Draft"],
  bidding: ["Taking bids", "busy"],
  chosen: ["To be paid", "busy"],
  unsure: ["Payment in doubt", "bad"],
  paid: ["Paid", "busy"],
  stranded: ["Stranded", "bad"],
  bid: ["Bid placed", "busy"],
  won: ["Waiting to start", "busy"],
  working: ["Working", "busy"],
  delivered: ["Delivered", "warn"],
  refund_due: ["Refund due", "warn"],
  refunding: ["Refunding", "busy"],
  released: ["Released", "good"],
  refunded: ["Refunded"],
  cancelled: ["Cancelled"],
  earned: ["Earned", "good"],
  failed: ["Failed", "bad"],
  unpaid: ["Unpaid", "bad"],
};
// Each of these says more than the state does.
const FLAGS = {
  denied: ["Denied", "bad"],
  awaits_approval: ["Awaits approval", "warn"],
  refund_ready: ["Refund ready", "good"],
  stuck: ["Stuck", "bad"],
};

export const addressOf = (job) => `#/jobs/${job.id}`;

export const noJobs = () => ["No jobs yet. Start one with ", command('hire "Your task" --budget 5000')];

export const jobCommand = (verb, job) => command(`jobs ${verb} ${job.id.slice(0, 8)}`);

export const openCount = ({ open_jobs: open }) => open > 0 && `${count(open)} open`;

export const playTag = ({ play_money: isPlay }) => isPlay && el("span.play", "Play money");

export const price = (job) =>
  job.price === null ? `up to ${amount(job.budget, job.chain)}` : amount(job.price, job.chain);

export const seller = (job) => quoted(job.provider_name || job.provider || "a seller");

export const otherSide = (job) =>
  job.role === "seller" ? "Selling" : job.provider ? ["Buying from ", seller(job)] : "Buying";

export function badges(job) {
  const [label, tone] = FLAGS[Object.keys(FLAGS).find((flag) => job[flag])] ?? STATES[job.state];
  return el("span.badges", job.halted && !job.finished && badge("Halted", "bad"), badge(label, tone));
}

export function refundTime(job) {
  if (job.refund_ready) return el("strong.good.toned", "It can be taken now");
  if (!job.refund_matures || job.state === "refunding") return null;
  if (!job.refund_at) return `From ${job.refund_matures}`;
  return ["Can be taken ", soon(job.refund_at), el("span.muted", " (", minute(job.refund_at), ")")];
}

export function jobRow(job) {
  const refund = job.state === "refund_due" && !job.refund_ready && job.refund_at;
  const about = [
    ago(job.updated),
    otherSide(job),
    refund && ["refund ", soon(job.refund_at)],
    job.idle && (job.decision || !job.asks) && !refund && el("span.warn.toned", "nothing is working on it"),
    job.progress && quoted(job.progress),
    job.finished && job.reason && quoted(job.reason),
  ];
  return link(
    "a.job",
    addressOf(job),
    el("span.title", line(job.task), el("small.clipped", joined(about))),
    el("span.amount", price(job), playTag(job)),
    badges(job),
  );
}
