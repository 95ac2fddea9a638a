// The sidebar's list of runs: search, filter, and the choice of some to compare.

/** @import { RunSummary } from "../views/types.js" */
import { queue } from "../host/queue.js";
import { fetchActiveRuns, fetchRuns } from "../host/routes.js";
import { button, element, icon, iconButton } from "../views/dom.js";
import { formatAmount, formatBytes } from "../views/format.js";
import { compareRuns, MOST_COMPARED } from "./overlay.js";
import { RunRow } from "./run-row.js";

/** @type {Record<string, (run: RunSummary) => boolean>} */
const FILTERS = {
  All: () => true,
  Training: ({ state }) => state === "training",
  Finished: ({ state }) => state === "finished",
  Unfinished: ({ state }) => state !== "training" && state !== "finished",
};

/** @type {Record<string, (a: RunSummary, b: RunSummary) => number>} */
const ORDERS = {
  Newest: (a, b) => b.updated - a.updated,
  Largest: (a, b) => b.size - a.size,
  "By name": (a, b) => NAMES.compare(a.run, b.run),
};
const NAMES = new Intl.Collator(undefined, { numeric: true });

export class RunList {
  #search = element("input", { type: "search", placeholder: "Search runs", ariaLabel: "Search runs" });
  #filter = menu("State", FILTERS);
  #order = menu("Order", ORDERS);
  #total = element("span", { className: "graft-muted graft-total" });
  #list = element("ul");
  #message = element("p", { className: "graft-message", textContent: "Loading…" });
  #scroller = element("div", { className: "graft-scroller" }, this.#message, this.#list);
  #compare = button("Compare", () => compareRuns([...this.#selected]), { kind: "primary" });
  #selection = element("span", { className: "graft-muted" });
  #footer = element("footer", { hidden: true });
  root = element("div", { className: "graft-page" });

  /** @type {Map<string, RunSummary>} */
  #runs = new Map();
  /** @type {Map<string, RunRow>} */
  #rows = new Map();
  /** @type {Set<string>} */
  #selected = new Set();
  #onOpen;
  /** The queue's version when all runs were last fetched. */
  #fetchedVersion = -1;
  #isFetching = false;
  #scrollTop = 0;

  /**
   * @param {HTMLElement} switcher Between runs and datasets.
   * @param {(run: string) => void} onOpen
   */
  constructor(switcher, onOpen) {
    this.#onOpen = onOpen;
    const reload = iconButton("refresh", "Refresh", () => this.#reload());
    const tools = element(
      "div",
      { className: "graft-tools", oninput: () => this.#show() },
      element("label", { className: "graft-search" }, icon("search"), this.#search),
      element("div", {}, this.#filter, this.#order),
    );
    const clear = button("Clear", () => this.#clearSelection());
    this.#footer.append(this.#selection, clear, this.#compare);
    const header = element("header", {}, switcher, this.#total, reload);
    this.root.append(header, tools, this.#scroller, this.#footer);
  }

  enter() {
    this.#scroller.scrollTop = this.#scrollTop;
    this.#reload();
  }

  leave() {
    this.#scrollTop = this.#scroller.scrollTop;
  }

  /** The whole list is large, so between changes of the queue only the runs that are training are fetched. */
  async refresh() {
    const isStale = this.#fetchedVersion !== queue.version;
    const training = [...this.#runs.values()].filter(({ state }) => state === "training").map(({ run }) => run);
    if (this.#isFetching || !(isStale || queue.busy || training.length > 0)) return;

    this.#isFetching = true;
    try {
      await (isStale ? this.#fetchAll() : this.#fetchActive(training));
      this.#show();
    } catch {
      this.#fetchedVersion = -1;
      this.#message.textContent = "ComfyUI is not answering.";
      this.#message.hidden = false;
    } finally {
      this.#isFetching = false;
    }
  }

  #reload() {
    this.#fetchedVersion = -1;
    this.refresh();
  }

  async #fetchAll() {
    this.#fetchedVersion = queue.version; // first, so that a refresh that is asked for meanwhile still counts
    this.#runs = new Map((await fetchRuns()).map((summary) => [summary.run, summary]));
  }

  /** @param {string[]} training */
  async #fetchActive(training) {
    const active = await fetchActiveRuns(training);
    for (const run of training) this.#runs.delete(run);
    for (const summary of active) this.#runs.set(summary.run, summary);
  }

  #show() {
    for (const run of this.#rows.keys()) {
      if (this.#runs.has(run)) continue;
      this.#rows.delete(run);
      this.#selected.delete(run);
    }
    const shown = this.#matchingRuns();
    const rows = shown.map((summary) => this.#row(summary).root);
    // Putting the same rows back would take the focus, and swallow a click.
    const isInPlace =
      rows.length === this.#list.childElementCount && rows.every((r, i) => r === this.#list.children[i]);
    if (!isInPlace) this.#list.replaceChildren(...rows);

    const bytes = shown.reduce((sum, { size }) => sum + size, 0);
    this.#total.textContent = shown.length > 0 ? `${formatAmount(shown.length, "run")} · ${formatBytes(bytes)}` : "";
    this.#message.hidden = shown.length > 0;
    this.#message.textContent =
      this.#runs.size > 0 ? "No run matches." : "No runs yet. Each run of a Train LoRA (Graft) node appears here.";
    this.#showSelection();
  }

  #matchingRuns() {
    const words = this.#search.value.toLowerCase().split(/\s+/);
    const passes = FILTERS[this.#filter.value] ?? Boolean;
    const matching = [...this.#runs.values()].filter((summary) => {
      const text = [summary.run, summary.model, summary.state, ...summary.triggers].join(" ").toLowerCase();
      return passes(summary) && words.every((word) => text.includes(word));
    });
    return matching.sort(ORDERS[this.#order.value]);
  }

  /** @param {RunSummary} summary */
  #row(summary) {
    const { run } = summary;
    let row = this.#rows.get(run);
    if (!row) {
      const open = () => this.#onOpen(run);
      row = new RunRow(run, open, () => this.#toggle(run));
      this.#rows.set(run, row);
    }
    row.show(summary);
    return row;
  }

  /** @param {string} run */
  #toggle(run) {
    if (!this.#selected.delete(run)) this.#selected.add(run);
    this.#showSelection();
  }

  #clearSelection() {
    this.#selected.clear();
    this.#showSelection();
  }

  #showSelection() {
    const count = this.#selected.size;
    for (const [run, { checkbox }] of this.#rows) {
      checkbox.checked = this.#selected.has(run);
      checkbox.disabled = !checkbox.checked && (count >= MOST_COMPARED || this.#runs.get(run)?.state === "damaged");
    }
    this.#footer.hidden = count === 0;
    this.#selection.textContent = count === 1 ? "Select another run" : `${count} selected`;
    this.#compare.disabled = count < 2;
  }
}

/**
 * @param {string} ariaLabel
 * @param {Record<string, unknown>} choices
 */
function menu(ariaLabel, choices) {
  const options = Object.keys(choices).map((textContent) => element("option", { textContent }));
  return element("select", { ariaLabel }, ...options);
}
