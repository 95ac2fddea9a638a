// What is written about an item, on its tile and in the item view: its badges, and its caption with the trigger marked.

/** @import { Entry } from "./types.js" */
import { element } from "../views/dom.js";
import { formatAmount } from "../views/format.js";

/** @typedef {{ heading: string, clause: string }} Finding */
/** @typedef {{ trigger: RegExp | null, found?: RegExp | null }} Highlights */

const ROLES = { regularisation: "Regularisation", validation: "Validation", opposite: "Opposite" };

/**
 * @param {Entry} entry
 * @param {Finding[]} findings
 */
export function badges(entry, findings) {
  const extraCrops = entry.extra_crops?.length ?? 0;
  const shown = [];
  if (entry.removed) shown.push(badge("Removed", "danger"));
  if (entry.held_out) shown.push(badge("Held out", "primary"));
  else if (entry.role) shown.push(badge(ROLES[entry.role], "primary"));
  if (entry.kind !== "picture") shown.push(badge(entry.kind === "video" ? "Clip" : "Audio"));
  if (entry.crop) shown.push(badge("Cropped"));
  if (entry.trim) shown.push(badge("Trimmed"));
  if (extraCrops > 0) shown.push(badge(`+${formatAmount(extraCrops, "crop")}`));
  if (entry.locked) shown.push(badge("Read-only", "", entry.locked));
  return [...shown, ...findings.map(({ heading, clause }) => badge(heading, "warning", clause))];
}

/**
 * @param {string} label
 * @param {"" | "primary" | "warning" | "danger"} [kind]
 * @param {string} [title]
 */
export function badge(label, kind = "", title = "") {
  return element("span", { className: `graft-item-badge ${kind}`, textContent: label, title });
}

/**
 * @param {string} text
 * @param {Highlights} highlights
 */
export function highlighted(text, { trigger, found = null }) {
  /** @param {Node | string} part */
  const withFound = (part) => (typeof part === "string" ? marked(part, found, "graft-found") : [part]);
  return marked(text, trigger, "graft-trigger").flatMap(withFound);
}

/**
 * @param {string} text
 * @param {RegExp | null} pattern
 * @param {string} className
 * @returns {(Node | string)[]}
 */
function marked(text, pattern, className) {
  if (pattern === null) return [text];
  const parts = text.split(new RegExp(`(${pattern.source})`, pattern.flags));
  return parts.map((part, index) => (index % 2 ? element("mark", { className, textContent: part }) : part));
}
