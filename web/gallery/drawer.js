// The pane at the gallery's right. It shows the history, or what Graft has to say about the folder.

/** @import { Store } from "./store.js" */
/** @import { Step } from "./types.js" */
import { button, element, iconButton, redraw } from "../views/dom.js";
import { formatAge, formatCount } from "../views/format.js";
import { CountedList } from "./counted-list.js";

/** @typedef {"History" | "Report"} Page */

const MOST_LINES = 500;

export class Drawer {
  #title = element("h3");
  #body = element("div", { className: "graft-scroller" });
  #close = iconButton("times", "Close this pane", () => this.toggle(this.#page));
  root = element(
    "aside",
    { className: "graft-drawer", hidden: true },
    element("header", {}, this.#title, this.#close),
    this.#body,
  );

  /** They stand under the filters, and open the report. */
  reportLinks = new CountedList(() => this.toggle("Report"));

  #store;
  /** @type {Page} */
  #page = "History";

  /** @param {Store} store */
  constructor(store) {
    this.#store = store;
    this.reportLinks.root.className = "graft-report-links";
  }

  /** @param {Page} page */
  toggle(page) {
    this.root.hidden = !this.root.hidden && page === this.#page;
    this.#page = page;
    this.#title.textContent = page;
    this.root.ariaLabel = page;
    this.show();
  }

  show() {
    this.#drawReportLinks();
    if (this.root.hidden) return;
    const { history, report } = this.#store;
    const ages = history.steps.map(({ time }) => formatAge(time));
    if (this.#page === "History") redraw(this.#body, [history, ages], () => this.#history());
    else redraw(this.#body, report, () => this.#report());
  }

  #drawReportLinks() {
    const { skipped, warnings, notes } = this.#store.report;
    const counts = { Warnings: warnings.length, "Unused files": skipped.length, Notes: notes.length };
    const rows = Object.entries(counts).map(([name, count]) => ({ name, count, iconName: "info-circle" }));
    this.reportLinks.show(rows.filter(({ count }) => count > 0));
  }

  #history() {
    const { steps } = this.#store.history;
    const rows = steps.map((step) => this.#stepRow(step));
    return rows.length > 0 ? [element("ul", {}, ...rows)] : [message("Changes show here, also those made by nodes.")];
  }

  /** @param {Step} step */
  #stepRow({ id, label, time, is_undone }) {
    const age = element("small", { className: "graft-muted", textContent: formatAge(time) });
    const travel = button(is_undone ? "Redo" : "Undo", () => this.#store.travel(is_undone ? "redo" : "undo", id));
    const text = element("div", {}, element("span", { textContent: label }), age);
    return element("li", { className: `graft-history-step${is_undone ? " undone" : ""}` }, text, travel);
  }

  #report() {
    const { warnings, skipped, notes } = this.#store.report;
    const skippedLines = skipped.map(({ name, reason }) => `${name}: ${reason}`);
    const sections = [
      ...listed("Warnings", warnings),
      ...listed("Unused files", skippedLines),
      ...listed("Notes", notes),
    ];
    return sections.length > 0 ? sections : [message("No file was skipped, and there are no warnings.")];
  }
}

/**
 * @param {string} heading
 * @param {string[]} lines
 */
function listed(heading, lines) {
  if (lines.length === 0) return [];
  const rest = lines.length > MOST_LINES ? [`and ${formatCount(lines.length - MOST_LINES)} more`] : [];
  const rows = [...lines.slice(0, MOST_LINES), ...rest].map((line) => element("li", { textContent: line }));
  return [element("h4", { textContent: heading }), element("ul", {}, ...rows)];
}

/** @param {string} text */
function message(text) {
  return element("p", { className: "graft-message", textContent: text });
}
