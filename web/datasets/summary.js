// Tells what has become of an upload's files.

/** @import { Outcome } from "../host/upload-routes.js" */
import { element } from "../views/dom.js";
import { formatAmount, formatCount } from "../views/format.js";

const MOST_NAMES = 200; // in one list

/**
 * Whether there is more to read than how many files were added.
 * @param {Outcome} outcome
 */
export function needsReading({ left_out, replaced, renamed, refused, notes }) {
  return left_out + replaced.length + renamed.length + refused.length + notes.length > 0;
}

/** @param {Outcome} outcome */
export function summary(outcome) {
  const { added, already_there, litter, left_out, replaced, renamed, refused, notes } = outcome;
  const counts = [
    added ? `${formatAmount(added, "file")} added.` : "No new files.",
    already_there && `${formatCount(already_there)} already there.`,
    litter && `${formatAmount(litter, "system file")} passed over.`,
  ];
  const stopped = `Stopped early, without ${formatAmount(left_out, "file")}. Drop them again to add the rest.`;
  const sentences = [counts.filter(Boolean).join(" "), ...(left_out ? [stopped] : []), ...notes];

  /** @type {Map<string, string[]>} */
  const byReason = new Map();
  for (const [name, reason] of refused) {
    if (!byReason.has(reason)) byReason.set(reason, []);
    byReason.get(reason)?.push(name);
  }
  const moves = renamed.map(([from, to]) => `${from} → ${to}`);
  return [
    ...sentences.map((textContent) => element("p", { textContent })),
    ...list(`${formatCount(moves.length)} renamed, since the name was in use`, moves),
    ...list(`${formatCount(replaced.length)} replaced. Undo in the gallery brings the old text back`, replaced),
    ...[...byReason].flatMap(([reason, names]) => list(`${formatCount(names.length)} not taken: ${reason}`, names)),
  ];
}

/**
 * A short one is open.
 * @param {string} heading
 * @param {string[]} names
 */
function list(heading, names) {
  if (names.length === 0) return [];
  const lines = names.slice(0, MOST_NAMES);
  if (names.length > MOST_NAMES) lines.push(`and ${formatCount(names.length - MOST_NAMES)} more`);
  const items = element("ul", { className: "graft-muted" }, ...lines.map((line) => element("li", {}, line)));
  return [element("details", { open: names.length <= 3 }, element("summary", { textContent: heading }), items)];
}
