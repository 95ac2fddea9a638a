// The bar under the grid. It acts on the selected items, and while there are none it names the main keys.

/** @import { Selection } from "./selection.js" */
/** @import { Store } from "./store.js" */
import { button, element, linkButton } from "../views/dom.js";
import { formatAmount, formatCount } from "../views/format.js";
import { runKey } from "./keys.js";
import { MarkButtons } from "./marks.js";
import { editsOf, tagsOf, withoutTag, withTag } from "./text.js";

const HINTS = { Arrows: "move", Enter: "edit the caption", Space: "open", H: "hold out", Delete: "remove" };

export class SelectionBar {
  #count = element("b");
  #tag = element("input", { type: "text", placeholder: "Tag", ariaLabel: "Tag", oninput: () => this.show() });
  #add = button("Add tag", () => this.#apply("add"), { icon: "plus" });
  #remove = button("Remove tag", () => this.#apply("remove"), { icon: "minus" });
  #actions = element("div", { className: "graft-selection-actions" });
  #hints = element("div", { className: "graft-key-hints graft-muted" }, ...keyHints(HINTS));
  root = element("div", { className: "graft-gallery-bar graft-selection-bar" }, this.#count);

  #store;
  #selection;
  #captionLines;
  #marks;

  /**
   * @param {Store} store
   * @param {Selection} selection
   * @param {unknown} captionLines Load Dataset's `caption_lines`.
   */
  constructor(store, selection, captionLines) {
    this.#store = store;
    this.#selection = selection;
    this.#captionLines = captionLines;
    this.#marks = new MarkButtons(store);
    this.#tag.onkeydown = (event) => runKey(event, { Enter: () => this.#apply("add") });
    this.#actions.append(
      linkButton("Select none", () => selection.clear()),
      this.#tag,
      this.#add,
      this.#remove,
      element("span", { className: "graft-divider" }),
      ...this.#marks.buttons,
    );
    const selectAll = linkButton("Select all", () => selection.all());
    this.root.append(selectAll, this.#actions, this.#hints);
  }

  show() {
    const { entries, shown } = this.#selection;
    const isEmpty = entries.length === 0;
    this.root.hidden = shown.length === 0;
    this.#count.textContent = isEmpty ? formatAmount(shown.length, "item") : `${formatCount(entries.length)} selected`;
    this.#hints.hidden = !isEmpty;
    this.#actions.hidden = isEmpty;
    this.#marks.show(entries);
    this.#add.disabled = this.#edits("add").length === 0;
    this.#remove.disabled = this.#edits("remove").length === 0;
  }

  /**
   * Several tags may be typed, with commas between them.
   * @param {"add" | "remove"} action
   */
  #edits(action) {
    const tags = [...tagsOf(this.#tag.value)];
    if (tags.length === 0) return [];
    /** @type {(text: string, tag: string) => string} */
    const rewrite = action === "add" ? (text, tag) => withTag(text, tag, this.#captionLines) : withoutTag;
    return editsOf(this.#selection.entries, (text) => tags.reduce(rewrite, text));
  }

  /** @param {"add" | "remove"} action */
  #apply(action) {
    const edits = this.#edits(action);
    if (edits.length === 0) return;
    const tag = `“${this.#tag.value.trim()}”`;
    const captions = formatAmount(edits.length, "caption");
    const label = action === "add" ? `Add ${tag} to ${captions}` : `Remove ${tag} from ${captions}`;
    this.#store.editCaptions({ label, edits });
  }
}

/** @param {Record<string, string>} hints What each key does. */
function keyHints(hints) {
  return Object.entries(hints).map(([key, effect]) => element("span", {}, element("kbd", {}, key), effect));
}
