// The strips above the grid that tell of refusals, failures and captions that are not saved.

/** @import { Store } from "./store.js" */
/** @import { Entry } from "./types.js" */
import { button, element, icon, iconButton, redraw } from "../views/dom.js";
import { formatAmount } from "../views/format.js";

export class Notices {
  #problemText = element("div", { className: "graft-notice-text", role: "alert" });
  #dismiss = iconButton("times", "Dismiss", () => this.#clearProblem());
  #problem = strip("danger", this.#problemText, this.#dismiss);
  #readFailureText = element("div", { className: "graft-notice-text", role: "alert" });
  #readFailure;
  #draftsText = element("div", { className: "graft-notice-text" });
  #drafts;
  root;
  /** @type {Entry[]} */
  #unsaved = [];

  /**
   * @param {Store} store
   * @param {() => void} onShowUnsaved
   */
  constructor(store, onShowUnsaved) {
    const saveAll = () => {
      for (const entry of this.#unsaved) store.saveTyped(entry, store.unsavedText(entry)?.trim() ?? "");
      this.#clearProblem();
    };
    const discardAll = () => {
      store.discardDrafts(this.#unsaved);
      this.#clearProblem();
    };
    const actions = [button("Show", onShowUnsaved), button("Save mine", saveAll), button("Discard mine", discardAll)];
    this.#drafts = strip("warning", this.#draftsText, ...actions);
    const retry = button("Try again", () => store.refresh());
    this.#readFailure = strip("danger", this.#readFailureText, retry);
    this.root = element("div", {}, this.#readFailure, this.#problem, this.#drafts);
  }

  /**
   * @param {string} summary
   * @param {string[]} details
   */
  showProblem(summary, details) {
    this.#problemText.replaceChildren(element("b", { textContent: summary }), ` ${details.join("\n")}`);
    this.#problem.hidden = false;
  }

  #clearProblem() {
    this.#problem.hidden = true;
  }

  /**
   * @param {string} readFailure
   * @param {Entry[]} unsaved
   */
  show(readFailure, unsaved) {
    this.#readFailure.hidden = !readFailure;
    redraw(this.#readFailureText, readFailure, () => [element("b", {}, "The dataset cannot be read. "), readFailure]);
    this.#unsaved = unsaved;
    this.#drafts.hidden = unsaved.length === 0;
    this.#draftsText.textContent = `What you typed for ${formatAmount(unsaved.length, "item")} is kept here, but is not saved.`;
  }
}

/**
 * @param {"warning" | "danger"} kind
 * @param {Node[]} content
 */
function strip(kind, ...content) {
  const className = `graft-gallery-bar graft-notice ${kind}`;
  return element("div", { className, hidden: true }, icon("exclamation-triangle"), ...content);
}
