// Search and replace, in the captions of the items that are shown or of those that are selected.

/** @import { Selection } from "./selection.js" */
/** @import { Store } from "./store.js" */
import { button, element, iconButton } from "../views/dom.js";
import { formatAmount } from "../views/format.js";
import { runKey } from "./keys.js";
import { editsOf, literalPattern } from "./text.js";

export class ReplaceBar {
  #find = element("input", { type: "text", placeholder: "Find", ariaLabel: "Find" });
  #replacement = element("input", { type: "text", placeholder: "Replace with", ariaLabel: "Replace with" });
  #matchCase = element("input", { type: "checkbox" });
  #wholeWord = element("input", { type: "checkbox" });
  #selectedOnly = element("input", { type: "checkbox" });
  #outcome = element("output", { className: "graft-muted" });
  #apply = button("Replace all", () => this.#replace(), { kind: "primary" });
  root = element(
    "div",
    { className: "graft-gallery-bar graft-replace", hidden: true },
    this.#find,
    this.#replacement,
    element("label", {}, this.#matchCase, "Match case"),
    element("label", {}, this.#wholeWord, "Whole word"),
    element("label", {}, this.#selectedOnly, "Selected only"),
    this.#outcome,
    this.#apply,
    iconButton("times", "Close search and replace", () => this.close()),
  );

  #store;
  #selection;
  #onChange;

  /**
   * @param {Store} store
   * @param {Selection} selection
   * @param {() => void} onChange Called when what it finds has changed.
   */
  constructor(store, selection, onChange) {
    this.#store = store;
    this.#selection = selection;
    this.#onChange = onChange;
    this.root.oninput = onChange;
    this.root.onkeydown = (event) => runKey(event, { Escape: () => this.close() });
    this.#find.onkeydown = (event) => runKey(event, { Enter: () => this.#replacement.focus() });
    this.#replacement.onkeydown = (event) => runKey(event, { Enter: () => this.#replace() });
  }

  /** What it finds, or null. */
  get pattern() {
    if (this.root.hidden || !this.#find.value) return null;
    return literalPattern(this.#find.value, { matchCase: this.#matchCase.checked, wholeWord: this.#wholeWord.checked });
  }

  open() {
    this.root.hidden = false;
    this.#find.select();
    this.#find.focus();
    this.#onChange();
  }

  close() {
    this.root.hidden = true;
    this.#onChange();
  }

  show() {
    const count = this.#edits().length;
    this.#outcome.textContent = this.pattern ? `${formatAmount(count, "caption")} will change` : "";
    this.#apply.disabled = count === 0;
  }

  #edits() {
    const { pattern } = this;
    if (pattern === null) return [];
    const entries = this.#selectedOnly.checked ? this.#selection.entries : this.#selection.shown;
    const replacement = this.#replacement.value;
    return editsOf(entries, (text) => text.replace(pattern, () => replacement)); // a function, so that $ is plain
  }

  #replace() {
    const edits = this.#edits();
    if (edits.length === 0) return;
    const label = `Replace “${this.#find.value}” with “${this.#replacement.value}”`;
    this.#store.editCaptions({ label: `${label} in ${formatAmount(edits.length, "caption")}`, edits });
  }
}
