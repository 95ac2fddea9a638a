// The box in which a caption is typed. Leaving it saves, and only Escape throws away what was typed.

/** @import { Store } from "./store.js" */
/** @import { Entry } from "./types.js" */
import { element } from "../views/dom.js";
import { runKey } from "./keys.js";

export class CaptionEditor {
  box = element("textarea", { className: "graft-caption-editor", ariaLabel: "Caption", placeholder: "Describe it…" });
  /** @type {Entry | undefined} The item that is being edited, as it was when that began. */
  entry;

  #store;
  /** @type {string | undefined} */
  #earlierDraft;

  /**
   * @param {Store} store
   * @param {object} listener
   * @param {(by: number) => void} listener.onMove Is to call `save`, and go on to the next or previous item.
   * @param {() => void} listener.onEnd
   */
  constructor(store, { onMove, onEnd }) {
    this.#store = store;
    const cancel = () => {
      this.#cancel();
      onEnd();
    };
    const commands = { Enter: () => onMove(1), Tab: () => onMove(1), "Shift+Tab": () => onMove(-1), Escape: cancel };
    this.box.addEventListener("keydown", (event) => runKey(event, commands));
    this.box.addEventListener("input", () => this.entry && store.drafts.set(this.entry.id, this.box.value));
    this.box.addEventListener("blur", () => {
      const isInAnotherWindow = document.activeElement === this.box && !document.hasFocus();
      if (isInAnotherWindow || !this.entry) return;
      this.save();
      onEnd();
    });
  }

  /** @param {Entry} entry */
  show(entry) {
    const text = this.#store.unsavedText(entry) ?? entry.text ?? "";
    if (this.box.value !== text) this.box.value = text;
    this.box.readOnly = Boolean(entry.locked);
    this.box.title = entry.locked ?? "";
  }

  /** @param {Entry} entry */
  begin(entry) {
    this.show(entry);
    this.entry = entry;
    this.#earlierDraft = this.#store.drafts.get(entry.id);
    if (this.#store.unsavedText(entry) === undefined) this.#store.typingIn = entry.id;
  }

  save() {
    const { entry } = this;
    if (!entry) return;
    this.#end();
    const text = this.box.value.trim();
    const written = (entry.text ?? "").replaceAll("\r\n", "\n").trim(); // as the box gives it back
    if (text !== written) this.#store.saveTyped(entry, text);
    else if (this.#store.unsavedText(entry) !== undefined) this.#store.discardDrafts([entry]);
  }

  #cancel() {
    if (this.entry) this.#store.drafts.set(this.entry.id, this.#earlierDraft);
    this.#end();
  }

  #end() {
    this.entry = undefined;
    this.#store.typingIn = undefined;
  }
}
