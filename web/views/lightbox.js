// Shows one preview as large as the window allows, at any step, and on request beside the first.

/** @import { PreviewRound, PreviewUrl } from "./types.js" */
import { openDialog } from "./dialog.js";
import { element, iconButton } from "./dom.js";
import { picturesLoaded, playOneAtATime, previewFigure } from "./media.js";
import { StepSlider } from "./step-slider.js";

export class Lightbox {
  #stage = element("div", { className: "graft-stage" });
  #slider = new StepSlider(() => this.#show());
  #counter = element("span", { className: "graft-muted" });
  #besideFirst = element("input", { type: "checkbox", onchange: () => this.#show() });
  #actualSize = element("input", { type: "checkbox", onchange: () => this.#resize() });
  #dialog;
  #previewUrl;
  #run;
  #rounds;
  /** Which of a round's previews is shown. */
  #position;
  /** What is shown or is loading, as JSON. */
  #contentKey = "";

  /**
   * Opens it.
   * @param {PreviewUrl} previewUrl
   * @param {string} run
   * @param {PreviewRound[]} rounds
   * @param {{ round: number, position: number }} start
   */
  constructor(previewUrl, run, rounds, start) {
    this.#previewUrl = previewUrl;
    this.#run = run;
    this.#rounds = rounds;
    this.#position = start.position;
    playOneAtATime(this.#stage);

    const actions = [
      iconButton("chevron-left", "Previous preview", () => this.#turn(-1)),
      this.#counter,
      iconButton("chevron-right", "Next preview", () => this.#turn(1)),
      this.#slider.root,
      element("label", {}, this.#besideFirst, "Beside the first step"),
      element("label", {}, this.#actualSize, "Actual size"),
    ];
    this.#dialog = openDialog({ title: run, content: [this.#stage], actions, large: true });
    this.#slider.show(rounds, start.round);
    this.#slider.focus();
    this.#show();
  }

  /**
   * Takes in the previews that a run has drawn meanwhile.
   * @param {string} run
   * @param {PreviewRound[]} rounds
   */
  update(run, rounds) {
    if (!this.#dialog.open || run !== this.#run) return;
    this.#rounds = rounds;
    this.#slider.show(rounds);
    this.#show();
  }

  /** @param {number} by */
  #turn(by) {
    const count = this.#slider.round?.previews.length ?? 1;
    this.#position = (Math.min(this.#position, count - 1) + by + count) % count;
    this.#show();
  }

  #resize() {
    this.#stage.classList.toggle("actual-size", this.#actualSize.checked);
  }

  async #show() {
    const { round } = this.#slider;
    const [first] = this.#rounds;
    if (!round || !first) return;
    // The prompts may have changed between launches, so a round may have fewer previews.
    const position = Math.min(this.#position, round.previews.length - 1);
    this.#counter.textContent = `${position + 1} of ${round.previews.length}`;

    const previews = (this.#besideFirst.checked ? [first, round] : [round]).flatMap(({ heading, previews }) => {
      const preview = previews[position];
      return preview ? [{ ...preview, prompt: `${heading}: ${preview.prompt}` }] : [];
    });
    const contentKey = JSON.stringify(previews);
    if (contentKey === this.#contentKey) return;
    this.#contentKey = contentKey;

    const figures = previews.map((preview) => previewFigure(preview, this.#previewUrl(this.#run, preview.file)));
    await picturesLoaded(figures);
    if (contentKey === this.#contentKey) this.#stage.replaceChildren(...figures);
  }
}
