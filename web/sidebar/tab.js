// The Graft tab. It shows one page at a time, and keeps that up to date while the tab is open.

import { hasFiles } from "../datasets/dropped.js";
import { POLL_INTERVAL_MS } from "../panel/run-poller.js";
import { element } from "../views/dom.js";
import { DatasetList } from "./dataset-list.js";
import { RunList } from "./run-list.js";
import { RunPage } from "./run-page.js";

/**
 * @typedef {object} Page
 * @property {HTMLElement} root
 * @property {() => void} enter Called whenever it comes into view.
 * @property {() => void} refresh Called every second while it is in view.
 * @property {() => void} leave Called when another page takes its place.
 */

export class GraftTab {
  #list = new RunList(this.#switcher("Runs"), (run) => this.showRun(run));
  #datasets = new DatasetList(this.#switcher("Datasets"));
  /** @type {Page} */
  #page = this.#list;
  root = element("div", { className: "graft graft-tab" }, this.#list.root);
  /** @type {number | undefined} */
  #timer;

  constructor() {
    this.#list.root.addEventListener("dragenter", (event) => {
      if (hasFiles(event)) this.#show(this.#datasets);
    });
  }

  /** @param {string} run */
  showRun(run) {
    const navigation = { showList: () => this.#show(this.#list), showRun: this.showRun.bind(this) };
    this.#show(new RunPage(run, navigation));
  }

  startPolling() {
    this.#page.enter();
    this.#timer ??= setInterval(() => this.#refresh(), POLL_INTERVAL_MS);
  }

  stopPolling() {
    clearInterval(this.#timer);
    this.#timer = undefined;
  }

  /** @param {"Runs" | "Datasets"} current The list whose header it is for. */
  #switcher(current) {
    const tabs = ["Runs", "Datasets"].map((name) =>
      element("button", {
        type: "button",
        role: "tab",
        ariaSelected: String(name === current),
        textContent: name,
        onclick: () => {
          const page = name === "Runs" ? this.#list : this.#datasets;
          this.#show(page);
          /** @type {HTMLElement | null} */ (page.root.querySelector("[role=tab][aria-selected=true]"))?.focus();
        },
      }),
    );
    return element("div", { className: "graft-switcher", role: "tablist" }, ...tabs);
  }

  #refresh() {
    if (!document.hidden) this.#page.refresh();
  }

  /** @param {Page} page */
  #show(page) {
    this.#page.leave();
    this.#page = page;
    this.root.replaceChildren(page.root);
    page.enter();
  }
}
