// Removes items and holds them out, or takes that back.

/** @import { Store } from "./store.js" */
/** @import { Entry } from "./types.js" */
import { button } from "../views/dom.js";
import { formatAmount } from "../views/format.js";

/**
 * @param {Store} store
 * @param {Entry[]} entries
 * @param {boolean} removed
 */
export function setRemoved(store, entries, removed) {
  const changing = entries.filter((entry) => Boolean(entry.removed) !== removed);
  if (changing.length > 0) store.mark(`${removed ? "Remove" : "Restore"} ${named(changing)}`, changing, { removed });
}

/**
 * Holds them all out, unless they all are.
 * @param {Store} store
 * @param {Entry[]} entries
 */
export function toggleHeldOut(store, entries) {
  if (entries.length === 0) return;
  const held_out = !entries.every((entry) => entry.held_out);
  store.mark(`${held_out ? "Hold out" : "Stop holding out"} ${named(entries)}`, entries, { held_out });
}

/** The two buttons for these, in the bar under the grid and in the item view. */
export class MarkButtons {
  /** @type {Entry[]} */
  #entries = [];
  #holdOut;
  #stopHoldingOut;
  #remove;
  #restore;
  buttons;

  /** @param {Store} store */
  constructor(store) {
    const toggle = () => toggleHeldOut(store, this.#entries);
    this.#holdOut = button("Hold out", toggle, { icon: "flag" });
    this.#holdOut.title = "Score it for validation, and never train on it (H)";
    this.#stopHoldingOut = button("Stop holding out", toggle, { icon: "flag-fill" });
    this.#remove = button("Remove", () => setRemoved(store, this.#entries, true), { icon: "trash" });
    this.#remove.title = "Leave it out of training. The file stays in the folder. (Delete)";
    this.#restore = button("Restore", () => setRemoved(store, this.#entries, false), { icon: "replay" });
    this.buttons = [this.#holdOut, this.#stopHoldingOut, this.#remove, this.#restore];
  }

  /** @param {Entry[]} entries */
  show(entries) {
    this.#entries = entries;
    const isHeldOut = entries.every(({ held_out }) => held_out);
    const isRemoved = entries.every(({ removed }) => removed);
    this.#holdOut.hidden = isRemoved || isHeldOut;
    this.#stopHoldingOut.hidden = isRemoved || !isHeldOut;
    this.#remove.hidden = isRemoved;
    this.#restore.hidden = !isRemoved;
  }
}

/** @param {Entry[]} entries */
function named(entries) {
  const [first] = entries;
  return first && entries.length === 1 ? first.name : formatAmount(entries.length, "item");
}
