// Lays several runs over each other: their curves, their latest previews, and the settings in which they differ.

/** @import { Line } from "../views/chart.js" */
/** @import { Curve } from "../views/loss-curves.js" */
/** @import { Difference, MetricsRecord, RunState } from "../views/types.js" */
import { fetchDifferences, fetchRun, previewUrl } from "../host/routes.js";
import { Chart, swatch } from "../views/chart.js";
import { openDialog } from "../views/dialog.js";
import { element } from "../views/dom.js";
import { formatCount, formatLoss } from "../views/format.js";
import { smoothedLoss, validationLoss } from "../views/loss-curves.js";
import { PreviewBrowser } from "../views/preview-browser.js";
import { section } from "../views/run.js";
import { stateBadge } from "../views/status.js";
import { reportingErrors } from "./errors.js";

const COLOURS = ["#4c9be8", "#e8952c", "#3fb27f", "#e0607e", "#9d7be8", "#2bb8c4", "#b5a526", "#a5806a"];
export const MOST_COMPARED = COLOURS.length;

/** @typedef {RunState & { colour: string }} Compared */

/** @param {string[]} names */
export async function compareRuns(names) {
  await reportingErrors("The runs cannot be compared", async () => {
    const [differences, runs] = await Promise.all([fetchDifferences(names), Promise.all(names.map(fetchCompared))]);
    const training = chartOf(runs, smoothedLoss, "plain");
    const validation = chartOf(runs, validationLoss, "points");
    const charts = element(
      "div",
      { className: "graft-overlay-charts" },
      section("Training loss", training.root),
      section("Validation loss", validation.root),
    );

    const dialog = openDialog({ title: "Compare runs", content: [charts, table(runs, differences)], large: true });
    dialog.addEventListener("close", () => {
      training.destroy();
      validation.destroy();
    });
  });
}

/**
 * @param {string} run
 * @param {number} index
 * @returns {Promise<Compared>}
 */
async function fetchCompared(run, index) {
  const update = await fetchRun({ run }, "");
  if (update.run === null) throw new Error(`${run} has been deleted.`);
  return { ...update, colour: COLOURS[index] ?? "" };
}

/**
 * It is hidden if no run has such a curve.
 * @param {Compared[]} runs
 * @param {(records: MetricsRecord[]) => Curve} curveOf
 * @param {Line["look"]} look
 */
function chartOf(runs, curveOf, look) {
  const lines = runs.map(({ run, colour, records }) => ({ label: run, colour, curve: curveOf(records), look }));
  const chart = new Chart(true);
  chart.root.hidden = lines.every(({ curve }) => curve[0].length === 0);
  chart.show(lines);
  return chart;
}

/**
 * @param {Compared[]} runs
 * @param {Difference[]} differences
 */
function table(runs, differences) {
  const names = runs.map(({ run, colour }) => element("th", { scope: "col" }, swatch(colour), run));
  const states = runs.map(({ state, step }) => element("span", {}, stateBadge(state), ` step ${formatCount(step)}`));
  const previews = runs.map(previewsOf);
  const outcome = element("tbody", {}, row("State", states));
  if (runs.some(({ best }) => best !== null)) outcome.append(row("Best checkpoint", runs.map(bestScore)));

  const heading = differences.length > 0 ? "Settings that differ" : "They have the same settings.";
  const settings = element(
    "tbody",
    { className: "graft-differences" },
    element("tr", {}, element("th", { colSpan: runs.length + 1, scope: "rowgroup", textContent: heading })),
    ...differences.map(({ label, values }) => row(label, values)),
  );
  const pictures = previews.every(({ hidden }) => hidden) ? [] : [element("tbody", {}, row("Previews", previews))];
  const head = element("thead", {}, element("tr", {}, element("td"), ...names));
  return element("table", { className: "graft-overlay" }, head, outcome, settings, ...pictures);
}

/**
 * @param {string} label
 * @param {(Node | string)[]} values
 */
function row(label, values) {
  const cells = values.map((value) => element("td", {}, value));
  return element("tr", {}, element("th", { scope: "row", textContent: label }), ...cells);
}

/** @param {Compared} run */
function bestScore({ best, beats_model_alone, records }) {
  if (beats_model_alone === false) return "none beat the model alone";
  const score = records.findLast(({ step, validation }) => step === best && validation != null)?.validation;
  return best === null || score == null ? "not scored" : `${formatLoss(score)} at step ${formatCount(best)}`;
}

/** @param {Compared} run */
function previewsOf({ run, records }) {
  const browser = new PreviewBrowser(previewUrl);
  browser.show(run, records);
  return browser.root;
}
