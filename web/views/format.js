// Writes numbers for people to read.

/**
 * For example "12,000".
 * @param {number} count
 */
export function formatCount(count) {
  return count.toLocaleString("en");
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
