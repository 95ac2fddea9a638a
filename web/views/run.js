// Draws a run: its progress, loss chart and previews. The panel and the report both show this view.

/** @import { PreviewUrl, RunState } from "./types.js" */
import { element } from "./dom.js";
import { LossChart } from "./loss-chart.js";
import { latestAndFirst, PreviewGallery, previewRounds } from "./previews.js";
import { progressText, summaryText } from "./status.js";

export class RunView {
  root = element("div", { className: "graft-run" });
  #progress = element("div", { className: "graft-progress" });
  #summary = element("div", { className: "graft-summary" });
  #chart;
  #gallery;
  #compact;

  /**
   * @param {object} options
   * @param {PreviewUrl} options.previewUrl
   * @param {boolean} options.compact Whether it must fit on a node: a low chart, and two rounds of previews.
   * @param {HTMLElement[]} [options.controls] These go between the text and the chart.
   */
  constructor({ previewUrl, compact, controls = [] }) {
    this.#compact = compact;
    this.#chart = new LossChart({
      height: compact ? 130 : 320,
      interactive: !compact, // on a node, dragging belongs to the editor
    });
    this.#gallery = new PreviewGallery(previewUrl);
    this.root.append(this.#progress, this.#summary, ...controls, this.#chart.root, this.#gallery.root);
  }

  /** @param {RunState} state */
  show(state) {
    this.#progress.textContent = progressText(state);
    this.#summary.textContent = summaryText(state.records);

    this.#chart.root.hidden = !state.run;
    this.#chart.show(state.records);

    const rounds = previewRounds(state.records);
    this.#gallery.show(state.run, this.#compact ? latestAndFirst(rounds) : rounds);
  }
}
