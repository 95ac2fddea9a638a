// Shows previews in rows: a run's, with a row for each step at which they were rendered, or a comparison's.

/** @import { MetricsRecord, PreviewRow, PreviewUrl } from "./types.js" */
import { element } from "./dom.js";
import { formatCount } from "./format.js";

/**
 * Every round of previews, oldest first.
 * @param {MetricsRecord[]} records
 * @returns {PreviewRow[]}
 */
export function previewRounds(records) {
  return records.flatMap(({ step, previews }) =>
    previews ? [{ heading: `Step ${formatCount(step)}`, previews }] : [],
  );
}

/**
 * The latest round and then the first, to compare now with before.
 * @param {PreviewRow[]} rounds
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
  /**
   * The rows that are shown, by their content as JSON.
   * @type {Map<string, HTMLElement>}
   */
  #sections = new Map();

  /** @param {PreviewUrl} previewUrl */
  constructor(previewUrl) {
    this.#previewUrl = previewUrl;
    this.root.addEventListener("play", (event) => this.#pauseAllBut(event.target), { capture: true });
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

    // The old rows stay until the new images have loaded, so that the gallery does not flicker.
    const images = [...sections.values()].flatMap((section) => [...section.querySelectorAll("img")]);
    await Promise.allSettled(images.map((image) => image.decode()));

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
    const figures = previews.map(({ file, prompt }) => {
      const media = mediaElement(file, this.#previewUrl(run, file), prompt);
      const caption = element("figcaption", { textContent: prompt });
      return element("figure", { title: prompt }, media, caption);
    });
    return element("section", {}, element("b", { textContent: heading }), ...figures);
  }

  /** @param {EventTarget | null} playing */
  #pauseAllBut(playing) {
    for (const player of this.root.querySelectorAll("audio, video")) {
      if (player !== playing && player instanceof HTMLMediaElement) player.pause();
    }
  }
}

/**
 * What has sound waits to be played. A silent clip is an animated image.
 * @param {string} file
 * @param {string} src
 * @param {string} label
 */
function mediaElement(file, src, label) {
  const player = { src, controls: true, preload: /** @type {const} */ ("metadata"), ariaLabel: label };
  if (file.endsWith(".mp4")) return element("video", { ...player, playsInline: true });
  if (file.endsWith(".flac")) return element("audio", player);
  return element("img", { src, alt: label });
}
