// What stands in the grid's place while it has nothing to show.

import { button, element, icon, redraw } from "../views/dom.js";

/** @typedef {"none" | "loading" | "empty" | "filtered"} Reason */

export class Placeholder {
  root = element("div", { className: "graft-placeholder" });
  #actions;

  /** @param {{ addFiles: () => void, showAll: () => void }} actions */
  constructor(actions) {
    this.#actions = actions;
  }

  /** @param {Reason} reason */
  show(reason) {
    this.root.hidden = reason === "none";
    this.root.dataset.reason = reason;
    redraw(this.root, reason, () => this.#content(reason));
  }

  /** @param {Reason} reason */
  #content(reason) {
    const { addFiles, showAll } = this.#actions;
    switch (reason) {
      case "none":
        return [];
      case "loading":
        return [icon("spinner pi-spin"), element("p", {}, "Reading the dataset…")];
      case "filtered":
        return [icon("filter"), element("p", {}, "No items here."), button("Show all", showAll)];
      case "empty":
        return [
          icon("images"),
          element("h3", {}, "Drop files here"),
          element("p", {}, "Pictures, clips, audio and captions, or a folder or zip of them."),
          button("Choose files", addFiles, { kind: "primary" }),
        ];
    }
  }
}
