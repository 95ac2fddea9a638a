// Turns a run's metrics into the curves that the loss chart plots.

/** @import { MetricsRecord } from "./types.js" */

/** @typedef {[steps: number[], losses: number[]]} Curve */

/**
 * The training loss, as a bias-corrected exponential moving average. A search's trials are no part of it.
 * @param {MetricsRecord[]} records
 * @returns {Curve}
 */
export function smoothedLoss(records) {
  // The average spans a thirtieth of the run, so that short and long runs look equally smooth.
  const span = Math.max(10, (records.at(-1)?.step ?? 0) / 30);
  let weightedSum = 0;
  let totalWeight = 0;
  let previousStep = 0;

  const points = new Map();
  let isTrial = false;
  for (const { step, loss, trial, winner } of records) {
    if (trial !== undefined) isTrial = true;
    if (winner !== undefined) isTrial = false;
    if (loss == null || isTrial) continue;
    // A record may stand for many steps.
    const decay = (1 - 1 / span) ** Math.max(1, step - previousStep);
    weightedSum = decay * weightedSum + (1 - decay) * loss;
    totalWeight = decay * totalWeight + (1 - decay);
    previousStep = step;
    points.set(step, weightedSum / totalWeight);
  }
  return asCurve(points);
}

/**
 * @param {MetricsRecord[]} records
 * @returns {Curve}
 */
export function validationLoss(records) {
  return asCurve(new Map(records.flatMap(({ step, validation }) => (validation == null ? [] : [[step, validation]]))));
}

/**
 * The validation loss of the model with no adapter, or null if it was not scored.
 * @param {MetricsRecord[]} records
 */
export function modelAloneLoss(records) {
  const baseline = records.findLast((record) => "baseline" in record);
  if (baseline) return baseline.baseline ?? null;
  return records.findLast((record) => record.step === 0 && "validation" in record)?.validation ?? null;
}

/**
 * Where a branch left its parent, or null for a run that is no branch.
 * @param {MetricsRecord[]} records
 */
export function branchPoint(records) {
  const record = records.findLast(({ branched_from }) => branched_from !== undefined);
  return record ? { step: record.step, parent: String(record.branched_from) } : null;
}

/**
 * @param {Map<number, number>} points
 * @returns {Curve}
 */
function asCurve(points) {
  return [[...points.keys()], [...points.values()]];
}
