// Runs, of which jobs are one kind, and what can be done with each.

import { download, post, withQuery } from "../lib/api.js";
import { badge, button, disclosure, el, facts, fill, line, link, quoted, set } from "../lib/dom.js";
import { ago, clock, plural, sentence } from "../lib/format.js";
import { publish } from "../lib/live.js";

const TONES = { running: "busy", completed: "good", failed: "bad" };

export const entriesOf = (run) => withQuery("#/journal", { run });

export function runRow(run, keep) {
  const isOpen = run.status === "running";
  const state = el(
    "span.badges",
    isOpen && run.halted && badge("Halted", "bad"),
    badge(sentence(run.status), TONES[run.status]),
  );
  return disclosure("details.run", [line(run.id), state, ago(run.updated)], () => [
    facts([
      ["Started", clock(run.started)],
      ["Last entry", clock(run.updated)],
      ["Part of", run.parent && quoted(run.parent)],
    ]),
    runActions(run.id, keep, isOpen && !run.halted && "Halt this run"),
  ]);
}

export function runActions(run, keep, haltLabel) {
  const outcome = keep("verified", () => set(el("p.verified"), { role: "status" }));
  return el(
    "div.actions",
    link("a.button", entriesOf(run), "Show entries"),
    button("button", "Verify", () => verify(run, outcome)),
    button("button", "Export proof", () => download(`${run}.runproof.json`, "export", { run })),
    haltLabel &&
      button("button.danger", haltLabel, async () => publish("halts", await post("halt", { run }))),
    outcome,
  );
}

async function verify(run, outcome) {
  fill(outcome);
  const { verdict, entries, message } = await post("verify", { run });
  const [tone, words] =
    verdict === "trusted"
      ? ["good", `${plural(entries, "entry", "entries")}, as they were written.`]
      : ["bad", message];
  fill(outcome, badge(sentence(verdict), tone), " ", words);
}
