// The list of filters, with how many items each has, and how far the checks have come.

/** @import { CheckPoller } from "./checks.js" */
/** @import { Filters } from "./filters.js" */
import { element, icon, redraw } from "../views/dom.js";
import { formatCount, formatProgress } from "../views/format.js";
import { ALL, DUPLICATES, entriesOf, HELD_OUT, NO_CAPTION, NOT_SAVED, REMOVED } from "./filters.js";

const ALWAYS_LISTED = [ALL, NO_CAPTION, HELD_OUT, REMOVED];
/** @type {Record<string, string>} */
const ICONS = {
  [ALL]: "images",
  [NOT_SAVED]: "exclamation-circle",
  [NO_CAPTION]: "pencil",
  [DUPLICATES]: "clone",
  [HELD_OUT]: "flag",
  [REMOVED]: "trash",
};

export class FilterList {
  chosen = ALL;
  #rows = element("div");
  #progress = element("p", { className: "graft-muted" });
  root = element("nav", { className: "graft-filters", ariaLabel: "Filters" }, this.#rows, this.#progress);
  #onChange;

  /** @param {() => void} onChange */
  constructor(onChange) {
    this.#onChange = onChange;
  }

  /** @param {string} name */
  choose(name) {
    this.chosen = name;
    this.#onChange();
  }

  /**
   * @param {Filters} filters
   * @param {CheckPoller} checks
   */
  show(filters, { latest, failure }) {
    const rows = [...filters]
      .map(([name, sections]) => ({ name, count: entriesOf(sections).length, isChosen: name === this.chosen }))
      .filter(({ name, count, isChosen }) => count > 0 || isChosen || ALWAYS_LISTED.includes(name));
    redraw(this.#rows, rows, () =>
      rows.map((row) => countedRow(row, () => this.choose(row.name), icon(ICONS[row.name] ?? "exclamation-triangle"))),
    );

    const progress = `Checking: ${formatProgress(latest.done, latest.total)}`;
    this.#progress.textContent = failure ? `The checks have stopped: ${failure}` : progress;
    this.#progress.hidden = !failure && (latest.is_finished || latest.total === 0);
  }
}

/**
 * @param {{ name: string, count: number, isChosen: boolean }} row
 * @param {() => void} onclick
 * @param {Node[]} icons
 */
export function countedRow({ name, count, isChosen }, onclick, ...icons) {
  return element(
    "button",
    { type: "button", className: "graft-counted", title: name, ariaPressed: String(isChosen), onclick },
    ...icons,
    element("span", { textContent: name }),
    element("small", { textContent: formatCount(count) }),
  );
}
