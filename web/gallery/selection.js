// Which of the shown items are selected, and which one the keyboard is on.

/** @import { Entry } from "./types.js" */

export class Selection {
  /** @type {Set<string>} */
  ids = new Set();
  /** @type {string | undefined} The id of the item that the keyboard is on. */
  cursor;
  /** @type {Entry[]} What can be selected, in the order in which it is shown. */
  shown = [];

  /** @type {string | undefined} The id from which Shift extends the selection. */
  #anchor;
  #onChange;

  /** @param {() => void} onChange */
  constructor(onChange) {
    this.#onChange = onChange;
  }

  get entries() {
    return this.shown.filter(({ id }) => this.ids.has(id));
  }

  /** The cursor's place among the shown items, or -1. */
  get position() {
    return this.#positionOf(this.cursor);
  }

  get current() {
    return this.shown[this.position];
  }

  /**
   * Lets go of what is no longer shown, so that nothing unseen is ever edited.
   * @param {Entry[]} shown
   */
  keepWithin(shown) {
    const shownIds = new Set(shown.map(({ id }) => id));
    this.ids = new Set([...this.ids].filter((id) => shownIds.has(id)));
    if (this.cursor !== undefined && !shownIds.has(this.cursor)) {
      const next = this.shown.slice(this.position).find(({ id }) => shownIds.has(id));
      this.cursor = (next ?? shown.at(-1))?.id;
    }
    this.shown = shown;
  }

  /** @param {string} id */
  only(id) {
    this.#anchor = id;
    this.#set([id], id);
  }

  /** @param {string} id */
  toggle(id) {
    const ids = new Set(this.ids);
    if (!ids.delete(id)) ids.add(id);
    this.#anchor = id;
    this.#set(ids, id);
  }

  /** @param {string} id */
  extendTo(id) {
    if (this.#positionOf(this.#anchor) < 0) this.#anchor = this.cursor ?? id;
    const ends = [this.#positionOf(this.#anchor), this.#positionOf(id)];
    const range = this.shown.slice(Math.min(...ends), Math.max(...ends) + 1);
    const ids = range.map((entry) => entry.id);
    this.#set(ids, id);
  }

  all() {
    const ids = this.shown.map(({ id }) => id);
    this.#set(ids, this.cursor);
  }

  clear() {
    this.#set([], undefined);
  }

  /** @param {string | undefined} id */
  #positionOf(id) {
    return this.shown.findIndex((entry) => entry.id === id);
  }

  /**
   * @param {Iterable<string>} ids
   * @param {string | undefined} cursor
   */
  #set(ids, cursor) {
    this.ids = new Set(ids);
    this.cursor = cursor;
    this.#onChange();
  }
}
