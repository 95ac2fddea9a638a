// The grid of items: what clicks and keys do in it, and editing a caption in place.

/** @import { Section } from "./filters.js" */
/** @import { Commands } from "./keys.js" */
/** @import { Finding, Highlights } from "./labels.js" */
/** @import { Selection } from "./selection.js" */
/** @import { Store } from "./store.js" */
/** @import { Tile } from "./tile.js" */
/** @import { Entry } from "./types.js" */
import { CaptionEditor } from "./caption-editor.js";
import { Viewport } from "./viewport.js";

export class Grid {
  viewport;

  #store;
  #selection;
  #onOpen;
  #editor;
  /** @type {Map<string, Finding[]>} */
  #findings = new Map();
  /** @type {Highlights} */
  #highlights = { trigger: null };

  /**
   * @param {Store} store
   * @param {Selection} selection
   * @param {() => void} onOpen Is to show the item at the cursor.
   */
  constructor(store, selection, onOpen) {
    this.#store = store;
    this.#selection = selection;
    this.#onOpen = onOpen;
    this.#editor = new CaptionEditor(store, { onMove: (by) => this.#editNext(by), onEnd: () => this.#closeEditor() });
    this.#editor.box.hidden = true;
    this.viewport = new Viewport({
      fill: (tile, entry) => this.#fill(tile, entry),
      pictureUrl: (entry) => store.routes.pictureUrl(entry, "tile"),
      onLayout: () => this.#placeEditor(),
    });

    const { content, list } = this.viewport;
    content.append(this.#editor.box);
    list.addEventListener("mousedown", (event) => this.#onPress(event));
  }

  /**
   * With Shift, the keys that move the cursor extend the selection.
   * @returns {Commands}
   */
  get commands() {
    const { shown, position, cursor } = this.#selection;
    const { layout, rowsInView } = this.viewport;
    const targets = {
      ArrowLeft: () => shown[Math.max(0, position - 1)],
      ArrowRight: () => shown[position + 1],
      ArrowUp: () => layout.below(cursor, -1),
      ArrowDown: () => layout.below(cursor, 1),
      PageUp: () => layout.below(cursor, -rowsInView),
      PageDown: () => layout.below(cursor, rowsInView),
      Home: () => shown[0],
      End: () => shown.at(-1),
    };
    /** @type {Commands} */
    const commands = { Enter: () => this.#edit(), Space: this.#onOpen, "Ctrl+A": () => this.#selection.all() };
    for (const [key, target] of Object.entries(targets)) {
      commands[key] = () => this.#moveTo(target(), "only");
      commands[`Shift+${key}`] = () => this.#moveTo(target(), "extendTo");
    }
    return commands;
  }

  /**
   * @param {Section[]} sections
   * @param {Map<string, Finding[]>} findings
   * @param {Highlights} highlights
   */
  show(sections, findings, highlights) {
    this.#findings = findings;
    this.#highlights = highlights;
    this.viewport.show(sections);
  }

  focus() {
    this.viewport.list.focus({ preventScroll: true });
  }

  saveCaption() {
    this.#editor.save();
  }

  /**
   * @param {Tile} tile
   * @param {Entry} entry
   */
  #fill(tile, entry) {
    const findings = this.#findings.get(entry.id) ?? [];
    const unsaved = this.#store.unsavedText(entry);
    tile.show(entry, { findings, highlights: this.#highlights, unsaved });

    const isCursor = entry.id === this.#selection.cursor;
    tile.root.ariaSelected = String(this.#selection.ids.has(entry.id));
    tile.root.classList.toggle("cursor", isCursor);
    if (isCursor) this.viewport.list.setAttribute("aria-activedescendant", tile.root.id);
  }

  /**
   * It acts on the press and not on the click, since saving a caption can move the tiles in between.
   * @param {MouseEvent} event
   */
  #onPress(event) {
    if (event.button !== 0) return;
    event.preventDefault();
    const target = /** @type {HTMLElement} */ (event.target);
    const id = /** @type {HTMLElement | null} */ (target.closest(".graft-item"))?.dataset.item;
    const isToggle = event.ctrlKey || event.metaKey || target.closest(".graft-item-check");
    const isOpen = event.detail === 2 || target.closest(".graft-item-open");
    const isEdit = target.closest(".graft-item-caption");

    if (id === undefined) this.#selection.clear();
    else if (event.shiftKey) this.#selection.extendTo(id);
    else if (isToggle) this.#selection.toggle(id);
    else this.#selection.only(id);
    this.focus();

    if (id === undefined || event.shiftKey || isToggle) return;
    if (isEdit) this.#edit();
    else if (isOpen) this.#onOpen();
  }

  /**
   * @param {Entry | undefined} entry
   * @param {"only" | "extendTo"} how
   */
  #moveTo(entry, how) {
    if (!entry) return;
    this.#selection[how](entry.id);
    this.viewport.reveal(entry.id);
    this.focus();
  }

  #edit() {
    const entry = this.#selection.current ?? this.#selection.shown[0];
    if (!entry) return;
    const { box } = this.#editor;
    this.#editor.begin(entry);
    this.#selection.only(entry.id);
    this.viewport.reveal(entry.id);
    this.#placeEditor();
    box.hidden = false;
    box.focus({ preventScroll: true });
    box.setSelectionRange(box.value.length, box.value.length);
  }

  /** @param {number} by */
  #editNext(by) {
    const { shown, position } = this.#selection;
    const next = shown[position + by]; // before saving, which may take this item out of the filter
    if (next) this.#selection.only(next.id);
    this.#editor.save();
    if (next) this.#edit();
    else this.#closeEditor();
  }

  #closeEditor() {
    if (document.activeElement === this.#editor.box) this.focus();
    this.#editor.box.hidden = true;
    this.viewport.draw();
  }

  #placeEditor() {
    const { layout } = this.viewport;
    const place = this.#editor.entry && layout.find(this.#editor.entry.id);
    if (place) this.#editor.box.style.translate = `${place.left}px ${place.top + layout.tileWidth}px`;
  }
}
