// Works out where the grid's tiles go, in pixels.

/** @import { Section } from "./filters.js" */
/** @import { Entry } from "./types.js" */

/** @typedef {{ top: number, entries: Entry[], heading?: string }} Row A heading stands above its row. */

const GAP = 12;
const MARGIN = 16;
const TEXT_HEIGHT = 86;
const HEADING_HEIGHT = 28;
/** Under the last row, for a caption that is being edited. */
const SPARE_HEIGHT = 100;

export class Layout {
  /** @type {Row[]} */
  rows = [];
  tileWidth;
  tileHeight;
  height;

  /**
   * @param {Section[]} sections Each starts a new row.
   * @param {number} width
   * @param {number} leastTileWidth
   */
  constructor(sections, width, leastTileWidth) {
    const room = width - 2 * MARGIN + GAP;
    const columns = Math.max(1, Math.floor(room / (leastTileWidth + GAP)));
    this.tileWidth = Math.floor(room / columns) - GAP;
    this.tileHeight = this.tileWidth + TEXT_HEIGHT;

    let top = MARGIN;
    for (const { heading, entries } of sections) {
      if (heading) top += HEADING_HEIGHT;
      for (let start = 0; start < entries.length; start += columns) {
        const row = { top, entries: entries.slice(start, start + columns) };
        this.rows.push(start === 0 ? { ...row, heading } : row);
        top += this.tileHeight + GAP;
      }
    }
    this.height = top + SPARE_HEIGHT;
  }

  /** @param {number} column */
  left(column) {
    return MARGIN + column * (this.tileWidth + GAP);
  }

  /**
   * @param {number} top
   * @param {number} bottom
   */
  rowsBetween(top, bottom) {
    return this.rows.filter((row) => row.top + this.tileHeight > top && row.top < bottom);
  }

  /** @param {string | undefined} id */
  find(id) {
    for (const [row, { top, entries }] of this.rows.entries()) {
      const column = entries.findIndex((entry) => entry.id === id);
      if (column >= 0) return { row, column, top, left: this.left(column) };
    }
    return undefined;
  }

  /**
   * The item that is some rows below another, or the nearest that there is.
   * @param {string | undefined} id
   * @param {number} rows Negative for above.
   */
  below(id, rows) {
    const place = this.find(id);
    if (!place) return this.rows[0]?.entries[0];
    const row = this.rows[Math.max(0, place.row + rows)] ?? this.rows.at(-1);
    return row?.entries[place.column] ?? row?.entries.at(-1);
  }
}
