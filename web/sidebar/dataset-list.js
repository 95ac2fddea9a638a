// The sidebar's list of datasets. Files that are dropped on it make a new one, and on a row they add to that one.

/** @import { DatasetEntry } from "../host/upload-routes.js" */
/** @import { Row } from "./dataset-row.js" */
import { acceptDrops, chooseFiles, chooseFolder } from "../datasets/upload.js";
import { fetchDatasets } from "../host/upload-routes.js";
import { button, element, icon, iconButton, redraw } from "../views/dom.js";
import { formatAmount } from "../views/format.js";
import { datasetRow } from "./dataset-row.js";

const REFRESH_INTERVAL_MS = 5000;

export class DatasetList {
  #search = element("input", { type: "search", placeholder: "Search datasets", ariaLabel: "Search datasets" });
  #total = element("span", { className: "graft-muted graft-total" });
  #list = element("ul");
  #message = element("p", { className: "graft-message", textContent: "Loading…" });
  root = element("div", { className: "graft-page graft-datasets" });

  /** @type {DatasetEntry[]} */
  #entries = [];
  /** @type {Set<string>} The folders whose subfolders are shown. */
  #expanded = new Set();
  #fetchedAt = 0;
  #requests = 0;
  #isFetching = false;
  #reload = () => this.#fetch();

  /** @param {HTMLElement} switcher Between runs and datasets. */
  constructor(switcher) {
    const zone = element(
      "div",
      { className: "graft-drop-zone" },
      element("b", { textContent: "Drop a folder, a zip or files" }),
      element("span", { className: "graft-muted", textContent: "here for a new dataset, or on one to add to it" }),
      element(
        "div",
        { className: "graft-actions" },
        button("Add files", () => chooseFiles("", this.#reload), { icon: "images" }),
        button("Add folder", () => chooseFolder("", this.#reload), { icon: "folder-open" }),
      ),
    );
    this.#search.oninput = () => this.#show();
    const search = element("label", { className: "graft-search" }, icon("search"), this.#search);
    this.root.append(
      element("header", {}, switcher, this.#total, iconButton("refresh", "Refresh", this.#reload)),
      element("div", { className: "graft-tools" }, zone, search),
      element("div", { className: "graft-scroller" }, this.#message, this.#list),
    );
    acceptDrops(this.root, () => "", this.#reload);
  }

  enter() {
    this.#reload();
  }

  leave() {
    this.#fetchedAt = 0;
  }

  refresh() {
    if (!this.#isFetching && Date.now() - this.#fetchedAt > REFRESH_INTERVAL_MS) this.#reload();
  }

  async #fetch() {
    const request = ++this.#requests;
    this.#isFetching = true;
    try {
      const entries = await fetchDatasets();
      if (request !== this.#requests) return;
      this.#entries = entries.toSorted((a, b) => b.updated - a.updated);
      this.#show();
    } catch {
      this.#message.textContent = "ComfyUI is not answering.";
      this.#message.hidden = false;
    } finally {
      this.#isFetching = false;
      this.#fetchedAt = Date.now();
    }
  }

  #show() {
    const rows = this.#search.value.trim() ? this.#matching(this.#entries) : this.#unfolded(this.#entries, 0);
    redraw(this.#list, rows, () =>
      rows.map((row) => datasetRow(row, () => this.#toggle(row.entry.folder), this.#reload)),
    );
    const count = this.#entries.length;
    this.#total.textContent = count > 0 ? formatAmount(count, "dataset") : "";
    this.#message.hidden = rows.length > 0;
    this.#message.textContent = count > 0 ? "No dataset matches." : "No datasets yet.";
  }

  /**
   * @param {DatasetEntry[]} entries
   * @param {number} depth
   * @returns {Row[]}
   */
  #unfolded(entries, depth) {
    return entries.flatMap((entry) => {
      const isExpanded = entry.inside.length > 0 ? this.#expanded.has(entry.folder) : null;
      return [{ entry, depth, isExpanded }, ...(isExpanded ? this.#unfolded(entry.inside, depth + 1) : [])];
    });
  }

  /**
   * @param {DatasetEntry[]} entries
   * @returns {Row[]}
   */
  #matching(entries) {
    const words = this.#search.value.toLowerCase().split(/\s+/);
    return entries.flatMap((entry) => {
      const isMatch = words.every((word) => entry.folder.toLowerCase().includes(word));
      return [...(isMatch ? [{ entry, depth: 0, isExpanded: null }] : []), ...this.#matching(entry.inside)];
    });
  }

  /** @param {string} folder */
  #toggle(folder) {
    if (!this.#expanded.delete(folder)) this.#expanded.add(folder);
    this.#show();
  }
}
