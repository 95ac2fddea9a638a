// Shows a run's previews, in one row for each step at which they were rendered.

/** @import { MetricsRecord, PreviewRound, PreviewUrl } from "./types.js" */
import { element } from "./dom.js";
import { formatCount } from "./format.js";

/**
 * Every round of previews, oldest first.
 * @param {MetricsRecord[]} records
 * @returns {PreviewRound[]}
 */
export function previewRounds(records) {
  return records.flatMap(({ step, previews }) => (previews ? [{ step, previews }] : []));
}

/**
 * The latest round and then the first, to compare now with before.
 * @param {PreviewRound[]} rounds
 */
export function latestAndFirst(rounds) {
  const ends = rounds.filter((_round, index) => index === 0 || index === rounds.length - 1);
  return ends.toReversed();
}

export class PreviewGallery {
  root = element("div", { className: "graft-previews" });
  #previewUrl;
  /** The arguments of the latest call to `show`, as JSON. */
  #contentKey = "";

  /** @param {PreviewUrl} previewUrl */
  constructor(previewUrl) {
    this.#previewUrl = previewUrl;
  }

  /**
   * @param {string | null} run
   * @param {PreviewRound[]} rounds
   */
  async show(run, rounds) {
    const contentKey = JSON.stringify([run, rounds]);
    if (contentKey === this.#contentKey) return;
    this.#contentKey = contentKey;

    // The old rows stay until the new images have loaded, so that the gallery does not flicker.
    const rows = run ? rounds.map((round) => this.#row(run, round)) : [];
    const images = rows.flatMap((row) => [...row.querySelectorAll("img")]);
    await Promise.allSettled(images.map((image) => image.decode()));

    const superseded = contentKey !== this.#contentKey;
    if (!superseded) this.root.replaceChildren(...rows);
  }

  /**
   * @param {string} run
   * @param {PreviewRound} round
   */
  #row(run, { step, previews }) {
    const heading = element("b", { textContent: `Step ${formatCount(step)}` });
    const figures = previews.map(({ file, prompt }) => {
      const image = element("img", { src: this.#previewUrl(run, file), alt: prompt });
      const caption = element("figcaption", { textContent: prompt });
      return element("figure", { title: prompt }, image, caption);
    });
    return element("section", {}, heading, ...figures);
  }
}
