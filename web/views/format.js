// Writes numbers for people to read.

// Made once, since a list of runs formats thousands of values.
const COUNT = new Intl.NumberFormat("en");
const DATE = new Intl.DateTimeFormat("en", { dateStyle: "medium" });

/**
 * For example "12,000".
 * @param {number} count
 */
export function formatCount(count) {
  return COUNT.format(count);
}

/**
 * For example "250 of 1,000". A run can be past its `steps`, if the user has lowered them.
 * @param {number} step
 * @param {number} steps
 */
export function formatProgress(step, steps) {
  return step > steps ? formatCount(step) : `${formatCount(step)} of ${formatCount(steps)}`;
}

/**
 * For example "45 s", "20 min" or "2 h 5 min".
 * @param {number} seconds
 */
export function formatDuration(seconds) {
  if (seconds < 90) return `${Math.round(seconds)} s`;
  const minutes = Math.round(seconds / 60);
  if (minutes < 90) return `${minutes} min`;
  return `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

/**
 * For example "0.0412" or "1.103".
 * @param {number} loss
 */
export function formatLoss(loss) {
  return loss.toPrecision(4);
}

/**
 * For example "310 kB" or "1.8 GB".
 * @param {number} bytes
 */
export function formatBytes(bytes) {
  const units = ["B", "kB", "MB", "GB", "TB"];
  let amount = bytes;
  while (amount >= 999.5 && units.length > 1) {
    amount /= 1000;
    units.shift();
  }
  const decimals = amount < 9.95 && units[0] !== "B" ? 1 : 0;
  return `${amount.toFixed(decimals)} ${units[0]}`;
}

/**
 * For example "5 min ago", "3 h ago" or "Jan 8, 2027".
 * @param {number} unixTime
 */
export function formatAge(unixTime) {
  const minutes = Math.floor((Date.now() / 1000 - unixTime) / 60);
  if (minutes < 1) return "just now";
  if (minutes < 60) return `${minutes} min ago`;
  if (minutes < 24 * 60) return `${Math.floor(minutes / 60)} h ago`;
  return DATE.format(unixTime * 1000);
}

/**
 * For example "1 checkpoint" or "12 checkpoints".
 * @param {number} count
 * @param {string} noun
 */
export function formatAmount(count, noun) {
  return `${formatCount(count)} ${noun}${count === 1 ? "" : "s"}`;
}
