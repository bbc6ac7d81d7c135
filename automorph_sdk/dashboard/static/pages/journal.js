// The whole journal, or one run's part of it.

import { download, post } from "../lib/api.js";
import { button, link, quoted, toast } from "../lib/dom.js";
import { ago, plural, sentence, spaced } from "../lib/format.js";
import { publish, subscribe } from "../lib/live.js";
import { choice, searchBox } from "../lib/search.js";
import { entriesPanel } from "../panels/entries.js";

const KINDS = "call intent outcome decision alert approval_requested approval job budget halt resume".split(
  " ",
);

export function journalPage(route) {
  const { run, kind } = route.query;
  const kinds = [...new Set([...KINDS, kind || KINDS[0]])].map((name) => [name, sentence(spaced(name))]);
  const list = entriesPanel(run ? ["Entries of the run ", quoted(run)] : "Journal", {
    route,
    empty: "Nothing is recorded yet. Each call, decision and approval appears here as it happens.",
    fields: [searchBox("Search the journal"), choice("kind", "Kind", [["", "Every kind"], ...kinds])],
    actions: run
      ? link("a.button", "#/journal", "Show all runs")
      : [
          button("button", "Verify again", verify),
          button("button", "Export", () => download("journal.jsonl", "export")),
        ],
  });
  const summarise = ({ verdict, entries, checked_in_full: checked }) =>
    list.summarise(
      verdict === "trusted" && [plural(entries, "entry", "entries"), ", checked in full ", ago(checked)],
    );
  if (!run) subscribe("verdict", summarise, route);
  return list;
}

async function verify() {
  const result = await post("verify");
  publish("verdict", result);
  if (result.verdict === "trusted")
    toast(`Trusted: ${plural(result.entries, "entry", "entries")}, as they were written.`);
}
