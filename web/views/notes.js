// What Graft has told the user since a run was last launched.

/** @import { MetricsRecord } from "./types.js" */
import { element, redraw } from "./dom.js";

export class NotesView {
  root = element("div", { className: "graft-notes" });

  /** @param {MetricsRecord[]} records */
  show(records) {
    const launch = records.slice(Math.max(0, records.findLastIndex(startsALaunch)));
    const notes = [...new Set(launch.flatMap((record) => record.note ?? []))];
    const summary = records.findLast((record) => record.summary)?.summary ?? "";

    this.root.hidden = notes.length === 0 && !summary;
    redraw(this.root, [notes, summary], () => [
      element("ul", {}, ...notes.map((note) => element("li", {}, ...withCode(note)))),
      element("p", { className: "graft-summary" }, ...withCode(summary)),
    ]);
  }
}

/**
 * Notes put the names of inputs between backticks.
 * @param {string} text
 */
export function withCode(text) {
  return text.split(/`([\w.]+)`/).map((part, index) => (index % 2 ? element("code", { textContent: part }) : part));
}

/**
 * Release 0.1.0 recorded no `opened`, and began each later launch with a note.
 * @param {MetricsRecord} record
 * @param {number} index
 * @param {MetricsRecord[]} records
 */
function startsALaunch(record, index, records) {
  if (record.opened !== undefined) return true;
  const continues = record.note?.startsWith("Continuing ") ?? false;
  return continues && !records.slice(0, index).some((earlier) => earlier.opened !== undefined);
}
