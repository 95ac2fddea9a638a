// Turns a run's metrics into the curves that the loss chart plots.

/** @import { MetricsRecord } from "./types.js" */

/**
 * Three arrays of one length. A curve is null at a step where it has no value.
 * @typedef {object} LossCurves
 * @property {number[]} steps
 * @property {(number | null)[]} smoothed The training loss, as a bias-corrected exponential moving average.
 * @property {(number | null)[]} validation
 */

/**
 * @param {MetricsRecord[]} records
 * @returns {LossCurves}
 */
export function lossCurves(records) {
  // The average spans a thirtieth of the run, so that short and long runs look equally smooth.
  const span = Math.max(10, records.length / 30);
  const decay = 1 - 1 / span;
  let weightedSum = 0;
  let totalWeight = 0;

  /** @type {Map<number, { smoothed?: number, validation?: number }>} */
  const pointsByStep = new Map();
  for (const { step, loss, validation } of records) {
    if (loss == null && validation == null) continue;
    const point = pointsByStep.get(step) ?? {};
    if (loss != null) {
      weightedSum = decay * weightedSum + loss;
      totalWeight = decay * totalWeight + 1;
      point.smoothed = weightedSum / totalWeight;
    }
    if (validation != null) point.validation = validation;
    pointsByStep.set(step, point);
  }

  const points = [...pointsByStep.values()];
  return {
    steps: [...pointsByStep.keys()],
    smoothed: points.map((point) => point.smoothed ?? null),
    validation: points.map((point) => point.validation ?? null),
  };
}
