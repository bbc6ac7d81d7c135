// Connects, hands each message to its panel, and runs the bar at the top.

import { follow, post, signIn } from "./api.js";
import { showApprovals } from "./approvals.js";
import { showBudgets } from "./budgets.js";
import { button, el, fill, find, onPress, set, showList } from "./dom.js";
import { ago, sentence } from "./format.js";
import { showJobs } from "./jobs.js";
import { addEntries, showVerdict } from "./journal.js";
import { showRuns } from "./runs.js";

const STATUSES = { live: "Live", lost: "Disconnected", "signed-out": "Signed out" };
const PARTS = {
  about: showAbout,
  halts: showHalts,
  approvals: showApprovals,
  jobs: showJobs,
  runs: showRuns,
  budgets: showBudgets,
  entries: addEntries,
  verdict: showVerdict,
};

function showMessage(message) {
  for (const [part, value] of Object.entries(message)) {
    const failure = find(`section#${part === "entries" ? "journal" : part} > .failure:last-child`);
    if (failure)
      fill(failure, value.error && `This cannot be read: ${value.error.message}`).hidden = !value.error;
    if (!value.error) PARTS[part](value);
  }
}

function showStatus(status) {
  if (document.body.dataset.status === status) return;
  document.body.dataset.status = status;
  fill(find("#connection"), STATUSES[status]);
  find("#lost").hidden = status !== "lost";
  find("#signed-out").hidden = status !== "signed-out";
  if (status !== "lost")
    for (const part of ["main", "#halt", "#halts"]) find(part).hidden = status !== "live";
}

function showAbout({ name, problem }) {
  fill(find("#name"), name);
  const banner = find("#problem");
  if (banner.problem !== problem) fill(banner, problem && el("p", sentence(problem))).hidden = !problem;
  banner.problem = problem;
}

// Resume is elsewhere than Halt, so that pressing again cannot undo the halt.
function showHalts(halts) {
  const isHalted = halts.some((halt) => halt.run === null);
  set(fill(find("#halt"), isHalted ? "Halted" : "Halt everything"), { "aria-disabled": isHalted });
  showList(
    find("#halts"),
    halts,
    (halt) => halt.run,
    ({ run, reason, at }) =>
      el(
        "div.banner.bad",
        el(
          "p",
          el("strong", run === null ? "Everything is halted." : ["The run ", el("code", run), " is halted."]),
          reason && [" ", "Reason: ", el("bdi", reason), "."],
          " Switched on ",
          ago(at),
          ". Reads and refunds go on.",
        ),
        button("button", "Resume", async () => showHalts(await post("resume", { run }))),
      ),
  );
}

onPress(find("#halt"), async () => showHalts(await post("halt")));
// A new link that is pasted into this tab changes only the fragment, and loads nothing.
addEventListener("hashchange", signIn);
await signIn();
follow(showMessage, showStatus);
