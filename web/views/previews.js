// Shows previews in rows, each under a heading, as those of a comparison.

/** @import { PreviewRow, PreviewUrl } from "./types.js" */
import { element } from "./dom.js";
import { picturesLoaded, playOneAtATime, previewFigure } from "./media.js";

export class PreviewGallery {
  root = element("div", { className: "graft graft-previews" });
  #previewUrl;
  /** The arguments of the latest call to `show`, as JSON. */
  #contentKey = "";
  /**
   * The rows that are shown, by their content as JSON.
   * @type {Map<string, HTMLElement>}
   */
  #sections = new Map();

  /** @param {PreviewUrl} previewUrl */
  constructor(previewUrl) {
    this.#previewUrl = previewUrl;
    playOneAtATime(this.root);
  }

  /**
   * @param {string | null} run
   * @param {PreviewRow[]} rows
   */
  async show(run, rows) {
    const contentKey = JSON.stringify([run, rows]);
    if (contentKey === this.#contentKey) return;
    this.#contentKey = contentKey;

    // A row that stays is kept as it is, so that what it plays goes on.
    const sections = new Map(run ? rows.map((row) => this.#keyedSection(run, row)) : []);

    await picturesLoaded([...sections.values()]);

    const superseded = contentKey !== this.#contentKey;
    if (superseded) return;
    this.#sections = sections;
    this.root.replaceChildren(...sections.values());
  }

  /**
   * @param {string} run
   * @param {PreviewRow} row
   * @returns {[string, HTMLElement]}
   */
  #keyedSection(run, row) {
    const key = JSON.stringify([run, row]);
    return [key, this.#sections.get(key) ?? this.#section(run, row)];
  }

  /**
   * @param {string} run
   * @param {PreviewRow} row
   */
  #section(run, { heading, previews }) {
    const figures = previews.map((preview) => previewFigure(preview, this.#previewUrl(run, preview.file)));
    return element("section", {}, element("b", { textContent: heading }), ...figures);
  }
}
