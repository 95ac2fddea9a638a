// A run's previews at one step, with a slider through the steps. A click opens one at full size.

/** @import { MetricsRecord, PreviewRound, PreviewUrl } from "./types.js" */
import { element, iconButton } from "./dom.js";
import { Lightbox } from "./lightbox.js";
import { pausePlayers, picturesLoaded, playOneAtATime, previewFigure } from "./media.js";
import { previewRounds, StepSlider } from "./step-slider.js";

const CAPTION_HEIGHT = 18;

export class PreviewBrowser {
  #slider = new StepSlider(() => this.#showRound());
  #tiles = element("div", { className: "graft-tiles" });
  root = element("div", { className: "graft-browser", hidden: true }, this.#slider.root, this.#tiles);
  #previewUrl;
  #run = "";
  /** @type {PreviewRound[]} */
  #rounds = [];
  /** The run and the round that are shown or are loading, as JSON. */
  #contentKey = "";
  /** @type {Lightbox | undefined} */
  #lightbox;

  /** @param {PreviewUrl} previewUrl */
  constructor(previewUrl) {
    this.#previewUrl = previewUrl;
    playOneAtATime(this.root);
    new ResizeObserver(() => this.#fit()).observe(this.#tiles);
  }

  /**
   * @param {string} run
   * @param {MetricsRecord[]} records
   */
  show(run, records) {
    this.#rounds = previewRounds(records);
    this.#slider.show(this.#rounds, run === this.#run ? undefined : this.#rounds.length - 1);
    this.#run = run;
    this.root.hidden = this.#rounds.length === 0;
    this.#lightbox?.update(run, this.#rounds);
    this.#showRound();
  }

  async #showRound() {
    const { round } = this.#slider;
    const contentKey = JSON.stringify([this.#run, round]);
    if (contentKey === this.#contentKey) return;
    this.#contentKey = contentKey;

    const tiles = (round?.previews ?? []).map((preview, position) => {
      const tile = previewFigure(preview, this.#previewUrl(this.#run, preview.file));
      const open = () => this.#open(position);
      tile.querySelector("img")?.addEventListener("click", open);
      tile.append(iconButton("expand", "Show at full size", open));
      return tile;
    });
    await picturesLoaded(tiles);
    if (contentKey !== this.#contentKey) return;
    this.#tiles.replaceChildren(...tiles);
    this.#fit();
  }

  /** Tells the stylesheet how many columns make the tiles largest, for where they must all fit in a fixed box. */
  #fit() {
    const { clientWidth: width, clientHeight: height, childElementCount: count } = this.#tiles;
    const image = this.#tiles.querySelector("img");
    const aspect = image?.naturalHeight ? image.naturalWidth / image.naturalHeight : 1;
    const tileWidths = Array.from({ length: count }, (_, index) => {
      const rows = Math.ceil(count / (index + 1));
      return Math.min(width / (index + 1), (height / rows - CAPTION_HEIGHT) * aspect);
    });
    const columns = tileWidths.indexOf(Math.max(...tileWidths)) + 1;
    this.#tiles.style.setProperty("--graft-columns", String(Math.max(1, columns)));
  }

  /** @param {number} position */
  #open(position) {
    pausePlayers(this.root);
    const start = { round: this.#slider.index, position };
    this.#lightbox = new Lightbox(this.#previewUrl, this.#run, this.#rounds, start);
  }
}
