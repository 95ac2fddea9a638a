// Lists a run's checkpoints, the latest first.

/** @import { Checkpoint, RunDetails, RunStatus } from "./types.js" */
import { element, redraw } from "./dom.js";
import { formatBytes, formatCount, formatLoss } from "./format.js";

export class CheckpointList {
  root = element("div", { className: "graft-checkpoints" });
  #actionsFor;
  /**
   * The step whose actions the user has opened.
   * @type {number | undefined}
   */
  #chosen;

  /** @param {(checkpoint: Checkpoint) => HTMLElement[]} [actionsFor] With this, a click on a row shows its buttons. */
  constructor(actionsFor) {
    this.#actionsFor = actionsFor;
  }

  /**
   * @param {RunStatus} status
   * @param {RunDetails} details
   */
  show({ run, best, beats_model_alone }, { checkpoints }) {
    // The lowest score is no recommendation if the model does better alone.
    const bestStep = beats_model_alone === false ? null : best;
    const stillChosen = checkpoints.find(({ step }) => step === this.#chosen)?.step;
    const open = stillChosen ?? bestStep ?? checkpoints.at(-1)?.step;

    redraw(this.root, [run, bestStep, checkpoints], () => {
      if (checkpoints.length === 0) return [element("p", { className: "graft-muted", textContent: "None yet." })];
      const heading = cells("div", ["Step", "Validation", "Size", "Resume"]);
      heading.classList.add("graft-muted");
      const rows = checkpoints.map((one) => this.#row(one, one.step === bestStep, one.step === open));
      return [heading, ...rows.toReversed()];
    });
  }

  /**
   * @param {Checkpoint} checkpoint
   * @param {boolean} isBest
   * @param {boolean} open
   */
  #row(checkpoint, isBest, open) {
    const { step, score, size, resume_size } = checkpoint;
    const marks = isBest ? [" ", element("span", { className: "graft-state finished", textContent: "best" })] : [];
    const values = [
      element("span", {}, element("b", { textContent: formatCount(step) }), ...marks),
      score === null ? "–" : formatLoss(score),
      formatBytes(size),
      resume_size ? formatBytes(resume_size) : "none",
    ];
    if (!this.#actionsFor) return cells("div", values);

    const summary = cells("summary", values);
    summary.onclick = () => {
      this.#chosen = step;
    };
    const actions = element("div", { className: "graft-actions" }, ...this.#actionsFor(checkpoint));
    return element("details", { name: "graft-checkpoint", ariaLabel: `Step ${step}`, open }, summary, actions);
  }
}

/**
 * @param {"div" | "summary"} tag
 * @param {(Node | string)[]} values
 */
function cells(tag, values) {
  return element(tag, { className: "graft-checkpoint" }, ...values.map((value) => element("span", {}, value)));
}
