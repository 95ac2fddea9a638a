// Sorts a dataset's items into the filters that the gallery offers.

/** @import { Store } from "./store.js" */
/** @import { Checks, Entry } from "./types.js" */
import { formatAmount } from "../views/format.js";
import { tagsOf } from "./text.js";

/** @typedef {{ heading?: string, entries: Entry[] }} Section */
/** @typedef {Map<string, Section[]>} Filters By their names. */

export const ALL = "All";
export const NOT_SAVED = "Not saved";
export const NO_CAPTION = "No caption";
export const DUPLICATES = "Duplicates";
export const LEAST_TYPICAL = "Least typical";
export const HELD_OUT = "Held out";
export const REMOVED = "Removed";

/**
 * @param {Store} store
 * @param {Checks} checks
 * @returns {Filters}
 */
export function filtersOf(store, checks) {
  const everything = [...store.entries.values()];
  const kept = everything.filter(({ removed }) => !removed);

  /** @type {Filters} */
  const filters = new Map();
  filters.set(ALL, [{ entries: kept }]);
  filters.set(NOT_SAVED, [{ entries: everything.filter((entry) => store.unsavedText(entry) !== undefined) }]);
  filters.set(NO_CAPTION, [{ entries: kept.filter(({ text }) => !text?.trim()) }]);
  for (const [heading, clauses] of Object.entries(checks.findings)) {
    filters.set(heading, [{ entries: kept.filter(({ id }) => Object.hasOwn(clauses, id)) }]);
  }
  const heading = `By their loss in the run ${checks.run}`;
  filters.set(LEAST_TYPICAL, [{ heading, entries: keptEntries(store, checks.least_typical) }]);
  filters.set(DUPLICATES, duplicateGroups(store, checks));
  filters.set(HELD_OUT, [{ entries: kept.filter(({ held_out }) => held_out) }]);
  filters.set(REMOVED, [{ entries: everything.filter(({ removed }) => removed) }]);
  return filters;
}

/**
 * @param {Store} store
 * @param {string[]} ids
 */
function keptEntries(store, ids) {
  return ids.flatMap((id) => store.entries.get(id) ?? []).filter(({ removed }) => !removed);
}

/**
 * The groups that still have something to choose between.
 * @param {Store} store
 * @param {Checks} checks
 */
function duplicateGroups(store, checks) {
  return checks.twins
    .map((ids) => keptEntries(store, ids))
    .filter((entries) => entries.length >= 2)
    .map((entries, index) => ({ heading: `Group ${index + 1} · ${formatAmount(entries.length, "item")}`, entries }));
}

/**
 * What the checks have found, by the item's id.
 * @param {Filters} filters
 * @param {Checks} checks
 * @returns {Map<string, { heading: string, clause: string }[]>}
 */
export function findingsOf(filters, checks) {
  const findings = new Map();
  for (const heading of new Set([...Object.keys(checks.findings), DUPLICATES])) {
    for (const { id } of entriesOf(filters.get(heading))) {
      const clause = checks.findings[heading]?.[id] ?? "";
      findings.set(id, [...(findings.get(id) ?? []), { heading, clause }]);
    }
  }
  return findings;
}

/**
 * Leaves the items that match the search in their name or caption, and that have all the tags.
 * @param {Section[]} sections
 * @param {RegExp | null} search
 * @param {string[]} tags
 */
export function narrowed(sections, search, tags) {
  /** @param {Entry} entry */
  function matches({ name, text = "" }) {
    const isFound = search === null || text.search(search) >= 0 || name.search(search) >= 0;
    return isFound && tags.every((tag) => text.includes(tag) && tagsOf(text).has(tag));
  }

  return sections
    .map((section) => ({ ...section, entries: section.entries.filter(matches) }))
    .filter(({ entries }) => entries.length > 0);
}

/** @param {Section[]} [sections] */
export function entriesOf(sections = []) {
  return sections.flatMap(({ entries }) => entries);
}
