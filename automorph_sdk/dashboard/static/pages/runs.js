// The runs that are not jobs: the open ones, and the newest.

import { code } from "../lib/dom.js";
import { panel } from "../lib/list.js";
import { subscribe } from "../lib/live.js";
import { runRow } from "../panels/runs.js";

export function runsPage({ signal }) {
  const empty = ["Work inside ", code("guard.run()"), " appears here, to halt, verify or export."];
  const list = panel("runs", "Runs", { empty, render: runRow });
  subscribe("runs", (runs) => list.show(runs.filter((run) => !run.is_job)), { fail: list.fail, signal });
  return list;
}
