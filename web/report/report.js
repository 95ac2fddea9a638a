// Draws a run's report.html. report.py embeds this module in the page, with all that it imports.
// The editor also loads this file, as it does every script in web/, so importing it must do nothing.

/** @import { RunDetails, RunState } from "../views/types.js" */
import { RunView } from "../views/run.js";

/**
 * `pictures` has the previews' URLs, by file name.
 * @typedef {RunState & { details: RunDetails, pictures: Record<string, string> }} ReportData
 */

/** @param {ReportData} data */
export function showReport(data) {
  const view = new RunView({ previewUrl: (_run, file) => data.pictures[file] ?? "" });
  document.body.append(view.root);

  // A page on disk cannot know how the run has gone since it was written.
  const activity = data.state === "training" ? "Unfinished when this was written" : null;
  view.show({ ...data, activity }, data.details);
}
