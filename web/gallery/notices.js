// The strips above the grid that tell of refusals, failures and captions that are not saved.

/** @import { Store } from "./store.js" */
/** @import { Entry } from "./types.js" */
import { button, element, icon, iconButton } from "../views/dom.js";
import { formatAmount } from "../views/format.js";

export class Notices {
  #problemText = element("div", { className: "graft-notice-text", role: "alert" });
  #dismiss = iconButton("times", "Dismiss", () => this.clearProblem());
  #problem = strip("danger", this.#problemText, this.#dismiss);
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
      this.clearProblem();
    };
    const discardAll = () => {
      store.discardDrafts(this.#unsaved);
      this.clearProblem();
    };
    const actions = [button("Show", onShowUnsaved), button("Save mine", saveAll), button("Discard mine", discardAll)];
    this.#drafts = strip("warning", this.#draftsText, ...actions);
    this.root = element("div", {}, this.#problem, this.#drafts);
  }

  /**
   * @param {string} summary
   * @param {string[]} details
   */
  showProblem(summary, details) {
    this.#problemText.replaceChildren(element("b", { textContent: summary }), ` ${details.join("\n")}`);
    this.#problem.hidden = false;
  }

  clearProblem() {
    this.#problem.hidden = true;
  }

  /** @param {Entry[]} unsaved */
  showUnsaved(unsaved) {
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
