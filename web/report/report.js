// Draws a run's report.html. report.py embeds this module in the page, with all that it imports.
// The editor also loads this file, as it does every script in web/, so importing it must do nothing.

/** @import { RunState } from "../views/types.js" */
import { element } from "../views/dom.js";
import { RunView } from "../views/run.js";

/**
 * @typedef {object} RunFiles
 * @property {Record<string, string>} checkpoints File names, by step.
 * @property {Record<string, unknown>} settings
 * @property {Record<string, string>} pictures The previews' data URLs, by file name.
 */

/** @typedef {RunState & RunFiles} ReportData */

/** @param {ReportData} data */
export function showReport(data) {
  const view = new RunView({
    previewUrl: (_run, file) => data.pictures[file] ?? "",
    compact: false,
  });
  document.body.append(
    view.root,
    element("h2", { textContent: "Checkpoints" }),
    table(checkpointRows(data)),
    element("h2", { textContent: "Settings" }),
    table(Object.entries(data.settings)),
  );
  view.show(data);
}

/**
 * For each checkpoint: its file, its validation loss, and whether it is the best.
 * @param {ReportData} data
 */
function checkpointRows({ checkpoints, records, best }) {
  return Object.entries(checkpoints).map(([key, file]) => {
    const step = Number(key);
    const loss = records.findLast((record) => record.step === step && record.validation != null)?.validation;
    const lossText = loss == null ? "" : `validation ${loss.toPrecision(4)}`;
    return [file, lossText, step === best ? "best" : ""];
  });
}

/** @param {unknown[][]} rows */
function table(rows) {
  return element("table", {}, ...rows.map(tableRow));
}

/** @param {unknown[]} values */
function tableRow(values) {
  const cells = values.map((value) => element("td", { textContent: String(value) }));
  return element("tr", {}, ...cells);
}
