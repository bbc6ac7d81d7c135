// The three questions at a glance: what needs me, where the money is, and what is happening.

import { el, link } from "../lib/dom.js";
import { panel } from "../lib/list.js";
import { subscribe } from "../lib/live.js";
import { budgetsPanel } from "../panels/budgets.js";
import { holdings } from "../panels/holdings.js";
import { openCount, jobRow, noJobs } from "../panels/jobs.js";
import { needsPanel } from "../panels/needs.js";
import { runRow } from "../panels/runs.js";

const MOST_JOBS = 12;

export function overviewPage(route) {
  return el(
    "div#overview.columns",
    el("div.column", needsPanel(route), currentJobs(route)),
    el("div.column", holdings(route), budgetsPanel(route), openRuns(route)),
  );
}

function currentJobs({ signal }) {
  const actions = link("a.button", "#/jobs", "All jobs");
  const list = panel("jobs", "Jobs", { empty: noJobs(), render: jobRow, actions });
  subscribe("jobs", (jobs) => list.show(jobs.slice(0, MOST_JOBS)), { fail: list.fail, signal });
  subscribe("money", (money) => list.summarise(openCount(money)), { signal });
  return list;
}

function openRuns({ signal }) {
  const list = panel("runs", "Open runs", { empty: "No run is open, apart from jobs.", render: runRow });
  const show = (runs) => list.show(runs.filter((run) => run.status === "running" && !run.is_job));
  subscribe("runs", show, { fail: list.fail, signal });
  return list;
}
