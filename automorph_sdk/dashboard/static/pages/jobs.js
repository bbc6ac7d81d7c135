// Every job, newest first.

import { link, quoted } from "../lib/dom.js";
import { panel } from "../lib/list.js";
import { subscribe } from "../lib/live.js";
import { choice, olderBy, searchable, searchBox } from "../lib/search.js";
import { openCount, jobRow, noJobs, STATES } from "../panels/jobs.js";

const STATE_CHOICES = [
  ["", "Every state"],
  ["open", "Open"],
  ["needs_person", "Needs you"],
  ["in_escrow", "Money in escrow"],
  ["refundable", "Refundable"],
  ...Object.entries(STATES).map(([state, [label]]) => [state, label]),
];
const ROLE_CHOICES = [
  ["", "Either role"],
  ["buyer", "Buying"],
  ["seller", "Selling"],
];

export function jobsPage(route) {
  const { provider } = route.query;
  const list = panel("jobs", provider ? ["Jobs with the seller ", quoted(provider)] : "Jobs", {
    empty: noJobs(),
    render: jobRow,
    actions: provider && link("a.button", "#/jobs", "Show all sellers"),
  });
  if (!provider) subscribe("money", (money) => list.summarise(openCount(money)), route);
  const fields = [
    searchBox("Search by task, seller or id"),
    choice("state", "State", STATE_CHOICES),
    choice("role", "Role", ROLE_CHOICES),
  ];
  return searchable(list, { route, path: "jobs", fields, cursor: olderBy("created") });
}
