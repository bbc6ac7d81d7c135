// A job's result. Its value is shown as text, and its files can only be saved.

import { download, get } from "../lib/api.js";
import { badge, button, el, fill, line, set, tree } from "../lib/dom.js";
import { plural } from "../lib/format.js";

/** A button that gives way to the result. Once that is on show, `onShown` is called. */
export function resultViewer(job, onShown) {
  if (job.archived) return el("p.muted", "Archived, with the job's steps.");
  const viewer = el("div.result", button("button", "Read the result", load));

  async function load() {
    const { result, files, signed } = await get(`jobs/${job.id}/result`, { digest: job.digest });
    const value = set(el("div.inset.scrolls", tree(result)), { tabindex: 0, "aria-label": "Result" });
    fill(
      viewer,
      (result !== null || !files.length) && value,
      files.length > 0 && el("ul.files", files.map(fileRow)),
      job.role === "buyer" &&
        el(
          "p.muted",
          signed
            ? [badge("Signed", "good"), " by the seller that you paid."]
            : [badge("Not signed", "warn"), " Anyone can post a result, so judge it by its content."],
        ),
    );
    onShown?.();
  }

  function fileRow({ name, size }, index) {
    const save = () => download(name, `jobs/${job.id}/files/${index}`, { digest: job.digest });
    return el("li", line(name), el("span.muted", plural(size, "byte")), button("button", "Download", save));
  }

  return viewer;
}
