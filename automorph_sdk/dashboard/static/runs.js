// Runs, of which jobs are one kind, and what can be done with each.

import { post, saveExport } from "./api.js";
import { badge, button, disclosure, el, facts, showPanel, toast } from "./dom.js";
import { ago, clock, plural, sentence } from "./format.js";
import { showRun } from "./journal.js";

const TONES = { running: "busy", completed: "good", failed: "bad" };

export function showRuns(runs) {
  showPanel(
    "runs",
    runs.filter((run) => !run.is_job),
    (run) => run.id,
    row,
  );
}

function row(run) {
  const isOpen = run.status === "running";
  const state =
    isOpen && run.halted ? badge("Halted", "bad") : badge(sentence(run.status), TONES[run.status]);
  return disclosure("details.run", [el("span.clipped", run.id), state, ago(run.updated)], () => [
    facts([
      ["Started", clock(run.started)],
      ["Last entry", clock(run.updated)],
      ["Part of", run.parent],
    ]),
    runActions(run.id, isOpen && !run.halted && "Halt this run"),
  ]);
}

export function runActions(run, haltLabel) {
  return el(
    "div.actions",
    button("button", "Show entries", () => showRun(run)),
    button("button", "Verify", () => verify(run)),
    button("button", "Export proof", () => saveExport(run)),
    haltLabel && button("button.danger", haltLabel, () => post("halt", { run })),
  );
}

async function verify(run) {
  const { verdict, entries, message } = await post("verify", { run });
  if (verdict !== "trusted") throw new Error(`Verification failed: ${message}`);
  toast(`Trusted: ${plural(entries, "entry", "entries")} of this run, as they were written.`);
}
