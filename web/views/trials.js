// The trials of a run's search, as a table with the latest first.

/** @import { MetricsRecord, RunState } from "./types.js" */
import { element, redraw } from "./dom.js";
import { formatAmount, formatCount, formatLoss } from "./format.js";

/**
 * Some steps of a trial. One that survives a round of halving has several.
 * @typedef {object} Leg
 * @property {number} trial
 * @property {string} candidate Its settings in words. Empty if only the rate is searched.
 * @property {number | null} rate
 * @property {number} steps The trial's, by the end of this leg.
 * @property {number | null} [score] The held-out loss. Null if that was not finite.
 * @property {"running" | "paused" | "waiting" | "dropped" | "winner" | ""} standing Only a trial's last leg has one.
 */

export class TrialsView {
  root = element("details", { className: "graft-trials", open: true });
  #foldsAway;
  #wasOver = false;

  /** @param {boolean} foldsAway Whether it closes once there is a winner, to make room. */
  constructor(foldsAway) {
    this.#foldsAway = foldsAway;
  }

  /** @param {RunState} state */
  show({ records, state }) {
    const search = records.slice(records.findLastIndex((record) => "search_start" in record));
    const startLoss = search[0]?.search_start;
    const legs = startLoss === undefined ? [] : legsIn(search, state === "training");
    this.root.hidden = legs.length === 0;
    if (startLoss === undefined) return;

    const isOver = legs.some(({ standing }) => standing === "winner");
    if (this.#foldsAway && isOver !== this.#wasOver) this.root.open = !isOver;
    this.#wasOver = isOver;
    const count = formatAmount(new Set(legs.map(({ trial }) => trial)).size, "trial");
    redraw(this.root, [legs, startLoss], () => [element("summary", {}, count), table(legs, startLoss)]);
  }
}

/**
 * @param {MetricsRecord[]} records
 * @param {boolean} isTraining
 */
function legsIn(records, isTraining) {
  // By trial and first step, since a run that was killed records the start of a leg again.
  /** @type {Map<string, Leg>} */
  const legs = new Map();
  /** @type {Map<number, Leg>} */
  const lastLegs = new Map();
  for (const { trial, candidate = "", rate = null, trial_steps: steps = 0, rivals, score } of records) {
    if (trial === undefined) continue;
    if (rivals) {
      /** @type {Leg} */
      const leg = { trial, candidate, rate, steps, standing: "" };
      legs.set(`${trial} ${steps}`, leg);
      lastLegs.set(trial, leg);
    } else {
      Object.assign(lastLegs.get(trial) ?? {}, { steps, score });
    }
  }

  const winner = records.findLast((record) => "winner" in record)?.winner;
  const current = winner === undefined ? records.findLast((record) => record.rivals) : undefined;
  for (const [trial, leg] of lastLegs) {
    leg.standing = "dropped";
    if (trial === winner) leg.standing = "winner";
    if (trial === current?.trial) leg.standing = isTraining ? "running" : "paused";
    if (current?.rivals?.includes(trial)) leg.standing = "waiting";
  }
  return [...legs.values()].toReversed();
}

/**
 * @param {Leg[]} legs
 * @param {number} startLoss
 */
function table(legs, startLoss) {
  const hasCandidates = legs.some(({ candidate }) => candidate);
  const headings = ["#", hasCandidates ? "Settings" : "", "Rate", "Steps", "Held out", ""];
  const rows = legs.map(({ trial, candidate, rate, steps, score, standing }) => {
    const values = [
      String(trial),
      candidate,
      rate === null ? "–" : rate.toExponential(1),
      score === undefined ? "–" : formatCount(steps),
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
 * For example "−12.50%", against the loss before any trial.
 * @param {number | null | undefined} score
 * @param {number} startLoss
 */
function change(score, startLoss) {
  if (score === undefined) return "–";
  if (score === null || score > 2 * startLoss) return "diverged";
  const percent = (100 * (score - startLoss)) / startLoss;
  return `${percent < 0 ? "−" : "+"}${Math.abs(percent).toFixed(2)}%`;
}
