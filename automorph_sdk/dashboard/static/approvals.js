// The calls that wait for a person, each with everything that would be approved.

import { post } from "./api.js";
import { badge, button, el, facts, fill, find, set, showPanel, toast, tree } from "./dom.js";
import { amount, count, timeLeft } from "./format.js";

// A card that has just moved may be under a click that was aimed at another.
const SETTLE_MS = 700;
const HIGH_RISK = 70;
const STAGES = {
  payment: "Pay",
  request: "Commit up to",
  funding: "Report an escrow of",
  release: "Release",
  refund: "Take back",
};

let shown = [];
let tasks = new Map();

export function showApprovals({ waiting, oldest }) {
  const hadFocus = find("#approvals").contains(document.activeElement);
  showPanel("approvals", oldest, (approval) => approval.id, card);
  oldest.forEach(({ id }, index) => {
    if (shown[index] !== id) settle(find("#approvals .content").children[index]);
  });
  shown = oldest.map(({ id }) => id);
  nameJobs();
  if (hadFocus && document.activeElement === document.body)
    find("#approvals h2").focus({ preventScroll: true });
  const more = waiting > oldest.length && ` the oldest ${oldest.length} are shown`;
  fill(find("#approvals .summary"), waiting > 0 && badge(`${count(waiting)} waiting`, "warn"), more);
  document.title = waiting ? `(${count(waiting)}) Automorph` : "Automorph";
}

/** Say which job each approval is for, in the words of its task. */
export function nameJobs(jobs) {
  if (jobs) tasks = new Map(jobs.map((job) => [job.id, job.task]));
  for (const node of document.querySelectorAll("#approvals [data-run]")) {
    if (tasks.has(node.dataset.run) && node.hidden)
      fill(node, "For the job: ", el("bdi", tasks.get(node.dataset.run)));
    node.hidden = !node.hasChildNodes();
  }
}

function settle(row) {
  const approve = set(find(".primary", row), { "aria-disabled": "true" });
  clearTimeout(row.settling);
  row.settling = setTimeout(() => approve.removeAttribute("aria-disabled"), SETTLE_MS);
}

function card(approval) {
  const { id, action, spend, risk, run } = approval;
  // The gateway says in `about` what the call means, where its arguments are bare ids.
  const { about, ...details } = approval.details;
  const money = spend && amount(spend.amount, spend.unit);
  const note = set(el("input"), { placeholder: "Note (optional)", "aria-label": "Note", maxlength: 1000 });
  const answer = (verb, done) => async () => {
    await post(`approvals/${id}/${verb}`, { note: note.value });
    toast(`${done} ${action}${money ? `, ${money}` : ""}`);
  };
  const title = el(
    "h3",
    spend ? [`${STAGES[spend.stage]} `, el("strong", money)] : ["Allow ", el("strong", action)],
  );
  return set(
    el(
      "article.approval",
      el("header", title, el("span.muted", timeLeft(approval.expires))),
      run && set(el("p.clipped"), { "data-run": run, hidden: "" }),
      el(
        "div.arguments",
        el("code.action", action),
        set(el("div", tree(approval.arguments)), { role: "group", "aria-label": "Arguments" }),
      ),
      facts([
        ["About", about && tree(about)],
        ["Why", approval.reasons.join("; ")],
        [
          "Risk",
          [badge(`${risk} of 100`, risk >= HIGH_RISK ? "bad" : ""), " ", approval.risk_reasons.join("; ")],
        ],
        ["Asked by", Object.keys(details).length > 0 && tree(details)],
        ["Run", run && el("code", run)],
      ]),
      el(
        "footer",
        note,
        button("button", "Deny", answer("deny", "Denied")),
        button("button.primary", "Approve", answer("approve", "Approved")),
      ),
    ),
    { "aria-label": `Approval ${id}` },
  );
}
