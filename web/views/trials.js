// The trials of a run's search, as a table.

/** @import { MetricsRecord, RunState } from "./types.js" */
import { element, redraw } from "./dom.js";
import { formatCount, formatLoss } from "./format.js";

/**
 * @typedef {object} Trial
 * @property {number} number
 * @property {string} candidate Its settings in words. Empty if only the rate is searched.
 * @property {number | null} rate
 * @property {number} steps
 * @property {number | null} [score] Its latest held-out loss. Null if that was not finite.
 * @property {"running" | "paused" | "waiting" | "dropped" | "winner"} standing
 */

export class TrialsView {
  root = element("div", { className: "graft-trials" });

  /** @param {RunState} state */
  show({ records, state }) {
    const search = records.slice(records.findLastIndex((record) => "search_start" in record));
    const startLoss = search[0]?.search_start;
    const trials = startLoss === undefined ? [] : trialsIn(search, state === "training");
    this.root.hidden = trials.length === 0;
    redraw(this.root, [trials, startLoss], () => (startLoss === undefined ? [] : [table(trials, startLoss)]));
  }
}

/**
 * @param {MetricsRecord[]} records
 * @param {boolean} isTraining
 */
function trialsIn(records, isTraining) {
  /** @type {Map<number, Trial>} */
  const trials = new Map();
  for (const { trial: number, candidate = "", rate = null, trial_steps: steps = 0, score } of records) {
    if (number === undefined) continue;
    const latestScore = score === undefined ? trials.get(number)?.score : score;
    trials.set(number, { number, candidate, rate, steps, score: latestScore, standing: "dropped" });
  }

  const winner = records.findLast((record) => "winner" in record)?.winner;
  const leg = records.findLast((record) => record.rivals);
  for (const trial of trials.values()) {
    if (trial.number === winner) trial.standing = "winner";
    if (winner !== undefined) continue;
    if (trial.number === leg?.trial) trial.standing = isTraining ? "running" : "paused";
    if (leg?.rivals?.includes(trial.number)) trial.standing = "waiting";
  }
  return [...trials.values()];
}

/**
 * @param {Trial[]} trials
 * @param {number} startLoss
 */
function table(trials, startLoss) {
  const hasCandidates = trials.some(({ candidate }) => candidate);
  const headings = ["Trial", ...(hasCandidates ? ["Settings"] : []), "Rate", "Steps", "Held out", ""];
  const rows = trials.map(({ number, candidate, rate, steps, score, standing }) => {
    const values = [
      String(number),
      ...(hasCandidates ? [candidate] : []),
      rate === null ? "–" : rate.toExponential(1),
      steps ? formatCount(steps) : "–",
      change(score, startLoss),
      standing,
    ];
    const title = typeof score === "number" ? `Held-out loss ${formatLoss(score)}, from ${formatLoss(startLoss)}` : "";
    return element("tr", { className: standing, title }, ...values.map((value) => element("td", {}, value)));
  });
  const head = element("tr", {}, ...headings.map((heading) => element("th", { scope: "col" }, heading)));
  return element("table", {}, element("thead", {}, head), element("tbody", {}, ...rows));
}

/**
 * For example "−12.5%", against the loss before any trial.
 * @param {number | null | undefined} score
 * @param {number} startLoss
 */
function change(score, startLoss) {
  if (score === undefined) return "–";
  if (score === null || score > 2 * startLoss) return "diverged";
  const percent = (100 * (score - startLoss)) / startLoss;
  return `${percent < 0 ? "−" : "+"}${Math.abs(percent).toFixed(2)}%`;
}
