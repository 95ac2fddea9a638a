// A scrolling area in which only the tiles in and near the view exist.

/** @import { Section } from "./filters.js" */
/** @import { Entry } from "./types.js" */
import { element, redraw } from "../views/dom.js";
import { arrange } from "./arrange.js";
import { Layout } from "./layout.js";
import { Tile } from "./tile.js";

export const TILE_WIDTHS = { least: 130, usual: 200, most: 400 };
/** Tiles within this many pixels of the view are made ready. */
const OVERSCAN = 200;
/** Pixels in one frame. Above it, pictures are not asked for until the scrolling has rested. */
const FAST_SCROLL = 60;
const REST_MS = 100;
const REVEAL_MARGIN = 44;

export class Viewport {
  #headings = element("div");
  list = element("div", { role: "listbox", ariaLabel: "Items", ariaMultiSelectable: "true", tabIndex: 0 });
  content = element("div", { className: "graft-grid-content" }, this.#headings, this.list);
  root = element("div", { className: "graft-grid", tabIndex: -1 }, this.content);
  layout = new Layout([], 0, TILE_WIDTHS.usual);

  #source;
  /** @type {Section[]} */
  #sections = [];
  #leastTileWidth = TILE_WIDTHS.usual;
  /** @type {Map<string, Tile>} */
  #tiles = new Map();
  #lastScrollTop = 0;
  /** @type {number | undefined} Set during fast scrolling. */
  #restTimer;

  /**
   * @param {object} source
   * @param {(tile: Tile, entry: Entry) => void} source.fill
   * @param {(entry: Entry) => string} source.pictureUrl
   * @param {() => void} source.onLayout
   */
  constructor(source) {
    this.#source = source;
    this.root.addEventListener("scroll", () => this.#onScroll(), { passive: true });
    new ResizeObserver(() => this.#resize()).observe(this.root);
  }

  get rowsInView() {
    return Math.max(1, Math.floor(this.root.clientHeight / this.layout.tileHeight));
  }

  /** @param {Section[]} sections */
  show(sections) {
    this.#sections = sections;
    this.#layOut();
  }

  /** @param {number} leastTileWidth */
  zoom(leastTileWidth) {
    this.#leastTileWidth = leastTileWidth;
    this.#resize();
  }

  /**
   * Scrolls as little as brings an item into view.
   * @param {string | undefined} id
   */
  reveal(id) {
    const place = this.layout.find(id);
    if (!place) return;
    const least = place.top + this.layout.tileHeight + REVEAL_MARGIN - this.root.clientHeight;
    const most = place.top - REVEAL_MARGIN;
    this.root.scrollTop = Math.min(Math.max(this.root.scrollTop, least), most);
  }

  /** The first item that starts in view stays at its height. */
  #resize() {
    const { scrollTop } = this.root;
    const anchor = this.layout.rows.find(({ top }) => top >= scrollTop);
    this.#layOut();
    const place = this.layout.find(anchor?.entries[0]?.id);
    if (anchor && place) this.root.scrollTop = scrollTop + place.top - anchor.top;
  }

  #layOut() {
    if (!this.root.isConnected) return;
    this.layout = new Layout(this.#sections, this.root.clientWidth, this.#leastTileWidth);
    this.content.style.height = `${this.layout.height}px`;
    this.content.style.setProperty("--graft-item-width", `${this.layout.tileWidth}px`);
    this.content.style.setProperty("--graft-item-height", `${this.layout.tileHeight}px`);
    this.draw();
    this.#source.onLayout();
  }

  #onScroll() {
    const distance = Math.abs(this.root.scrollTop - this.#lastScrollTop);
    this.#lastScrollTop = this.root.scrollTop;
    clearTimeout(this.#restTimer);
    this.#restTimer = distance > FAST_SCROLL ? setTimeout(() => this.#onScroll(), REST_MS) : undefined;
    this.draw();
  }

  draw() {
    const { scrollTop, clientHeight } = this.root;
    const rows = this.layout.rowsBetween(scrollTop - OVERSCAN, scrollTop + clientHeight + OVERSCAN);

    const tiles = new Map();
    for (const { top, entries } of rows) {
      for (const [column, entry] of entries.entries()) {
        const tile = this.#tileOf(entry);
        tile.root.style.translate = `${this.layout.left(column)}px ${top}px`;
        tiles.set(entry.id, tile);
      }
    }
    for (const [id, tile] of this.#tiles) {
      if (!tiles.has(id)) tile.cancel();
    }
    this.#tiles = tiles;
    const roots = [...this.#tiles.values()].map(({ root }) => root);
    arrange(this.list, roots);

    const headings = rows.flatMap(({ top, heading }) => (heading ? [{ top, heading }] : []));
    redraw(this.#headings, headings, () => headings.map(headingAbove));
  }

  /** @param {Entry} entry */
  #tileOf(entry) {
    const tile = this.#tiles.get(entry.id) ?? new Tile(entry.id);
    this.#source.fill(tile, entry);
    if (this.#restTimer === undefined) tile.load(this.#source.pictureUrl(entry));
    return tile;
  }
}

/** @param {{ top: number, heading: string }} row */
function headingAbove({ top, heading }) {
  const shown = element("h3", { textContent: heading });
  shown.style.top = `${top}px`;
  return shown;
}
