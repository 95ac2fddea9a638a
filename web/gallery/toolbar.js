// The controls in the gallery's header.

/** @import { Store } from "./store.js" */
import { button, element, icon, iconButton } from "../views/dom.js";
import { literalPattern } from "./text.js";
import { TILE_WIDTHS } from "./viewport.js";

export class Toolbar {
  search = element("input", { type: "search", placeholder: "Search captions and names", ariaLabel: "Search" });
  root = element("div", { className: "graft-gallery-tools" });
  #status = element("span", { className: "graft-muted graft-save-status", role: "status" });
  #undo;
  #redo;
  #store;

  /**
   * @param {Store} store
   * @param {object} actions
   * @param {() => void} actions.search
   * @param {(width: number) => void} actions.zoom
   * @param {() => void} actions.replace
   * @param {() => void} actions.history
   * @param {() => void} actions.addFiles
   */
  constructor(store, actions) {
    this.#store = store;
    this.search.oninput = actions.search;
    this.#undo = iconButton("undo", "Undo", () => store.travel("undo"));
    this.#redo = iconButton("refresh", "Redo", () => store.travel("redo"));

    const { least, usual, most } = TILE_WIDTHS;
    const range = { min: String(least), max: String(most), value: String(usual) };
    const size = element("input", { type: "range", ariaLabel: "Tile size", title: "Tile size", ...range });
    size.oninput = () => actions.zoom(size.valueAsNumber);

    this.root.append(
      this.#status,
      size,
      element("label", { className: "graft-search" }, icon("search"), this.search),
      button("Replace", actions.replace, { icon: "arrow-right-arrow-left" }),
      element("span", { className: "graft-divider" }),
      this.#undo,
      this.#redo,
      button("History", actions.history, { icon: "history" }),
      element("span", { className: "graft-divider" }),
      button("Add files", actions.addFiles, { icon: "plus", kind: "primary" }),
    );
  }

  /** What is searched for, or null. */
  get pattern() {
    const text = this.search.value.trim();
    return text ? literalPattern(text) : null;
  }

  show() {
    const { history, isSaving, lastTravel } = this.#store;
    /** @param {string | null} id */
    const labelOf = (id) => history.steps.find((step) => step.id === id)?.label ?? "nothing";
    this.#status.textContent = isSaving ? "Saving…" : lastTravel;
    this.#undo.disabled = history.undo === null;
    this.#undo.title = `Undo: ${labelOf(history.undo)}`;
    this.#redo.disabled = history.redo === null;
    this.#redo.title = `Redo: ${labelOf(history.redo)}`;
  }
}
