// The two lines of text above a run's loss chart.

/** @import { MetricsRecord, RunState } from "./types.js" */
import { formatCount, formatDuration } from "./format.js";

/** The time for a step is averaged over this many of the latest records. */
const RECENT_RECORDS = 50;

/**
 * For example "my_lora: step 250 of 1,000 · 1.20 s a step · 15 min left · saved at 250".
 * @param {RunState} state
 */
export function progressText({ run, records, best, saved, offered }) {
  if (!run) return "No run under this name yet.";

  const step = records.at(-1)?.step ?? 0;
  const totalSteps = records.findLast((record) => record.steps)?.steps ?? 0;
  const parts = [`${run}: step ${formatCount(step)} of ${formatCount(totalSteps)}`];

  const stepSeconds = meanStepSeconds(records);
  if (stepSeconds !== null) {
    const decimals = stepSeconds < 0.1 ? 3 : 2;
    parts.push(`${stepSeconds.toFixed(decimals)} s a step`);

    const isTraining = Boolean(offered?.length);
    const secondsLeft = stepSeconds * (totalSteps - step);
    if (isTraining) parts.push(`${formatDuration(secondsLeft)} left`);
  }
  if (saved != null) parts.push(`saved at ${formatCount(saved)}`);
  if (best != null) parts.push(`best at ${formatCount(best)}`);
  return parts.join(" · ");
}

/**
 * The run's latest summary, followed by its latest note.
 * @param {MetricsRecord[]} records
 */
export function summaryText(records) {
  const summary = records.findLast((record) => "summary" in record)?.summary ?? "";
  const note = records.findLast((record) => "note" in record)?.note ?? "";
  return `${summary} ${note}`;
}

/**
 * Null before the first step has been timed.
 * @param {MetricsRecord[]} records
 */
function meanStepSeconds(records) {
  const times = records.slice(-RECENT_RECORDS).flatMap((record) => record.seconds || []);
  if (times.length === 0) return null;
  return times.reduce((sum, seconds) => sum + seconds, 0) / times.length;
}
