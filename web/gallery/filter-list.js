// The list of filters, with how many items each has, and how far the checks have come.

/** @import { CheckPoller } from "./checks.js" */
/** @import { Filters } from "./filters.js" */
import { element } from "../views/dom.js";
import { formatProgress } from "../views/format.js";
import { CountedList } from "./counted-list.js";
import { ALL, DUPLICATES, entriesOf, HELD_OUT, LEAST_TYPICAL, NO_CAPTION, NOT_SAVED, REMOVED } from "./filters.js";

const ALWAYS_LISTED = [ALL, NO_CAPTION, HELD_OUT, REMOVED];
/** @type {Record<string, string>} */
const ICONS = {
  [ALL]: "images",
  [NOT_SAVED]: "exclamation-circle",
  [NO_CAPTION]: "pencil",
  [LEAST_TYPICAL]: "chart-line",
  [DUPLICATES]: "clone",
  [HELD_OUT]: "flag",
  [REMOVED]: "trash",
};

export class FilterList {
  chosen = ALL;
  #rows = new CountedList((name) => this.choose(name));
  #progress = element("p", { className: "graft-muted", hidden: true });
  root = element("nav", { className: "graft-filters", ariaLabel: "Filters" }, this.#rows.root, this.#progress);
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

  /** @param {Filters} filters */
  show(filters) {
    const rows = [...filters].map(([name, sections]) => ({
      name,
      count: entriesOf(sections).length,
      isChosen: name === this.chosen,
      iconName: ICONS[name] ?? "exclamation-triangle",
    }));
    this.#rows.show(rows.filter(({ name, count, isChosen }) => count > 0 || isChosen || ALWAYS_LISTED.includes(name)));
  }

  /** @param {CheckPoller} checks */
  showProgress({ latest, failure }) {
    const progress = `Checking: ${formatProgress(latest.done, latest.total)}`;
    this.#progress.textContent = failure ? `The checks have stopped: ${failure}` : progress;
    this.#progress.hidden = !failure && (latest.is_finished || latest.total === 0);
  }
}
