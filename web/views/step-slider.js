// A slider through the steps at which a run drew previews.

/** @import { MetricsRecord, PreviewRound } from "./types.js" */
import { element } from "./dom.js";
import { formatCount } from "./format.js";
import { branchPoint } from "./loss-curves.js";

/**
 * Every round of previews, oldest first.
 * @param {MetricsRecord[]} records
 * @returns {PreviewRound[]}
 */
export function previewRounds(records) {
  const branch = branchPoint(records);
  const ownFrom = records.findLastIndex((record) => record.branched_from !== undefined);
  return records.flatMap(({ step, previews }, index) => {
    if (!previews?.length) return [];
    const whose = branch && index < ownFrom ? ` of ${branch.parent}` : "";
    return [{ step, heading: `Step ${formatCount(step)}${whose}`, previews }];
  });
}

export class StepSlider {
  #input = element("input", { type: "range", min: "0", max: "0", ariaLabel: "Step of the previews" });
  #label = element("output");
  root = element("div", { className: "graft-slider" }, this.#label, this.#input);
  /** @type {PreviewRound[]} */
  #rounds = [];

  /** @param {() => void} onMove */
  constructor(onMove) {
    this.#input.addEventListener("input", () => {
      this.#describe();
      onMove();
    });
    // On a node, the editor would drag the node or take the arrow keys.
    for (const type of ["pointerdown", "keydown"]) {
      this.#input.addEventListener(type, (event) => event.stopPropagation());
    }
  }

  get index() {
    return this.#input.valueAsNumber;
  }

  get round() {
    return this.#rounds[this.index];
  }

  /**
   * A slider that is at its end stays there, and so follows a run that is training.
   * @param {PreviewRound[]} rounds
   * @param {number} [index] Where to put it instead.
   */
  show(rounds, index) {
    const isAtEnd = this.index >= this.#rounds.length - 1;
    const last = Math.max(0, rounds.length - 1);
    const position = index ?? (isAtEnd ? last : this.index);
    this.#rounds = rounds;
    this.#input.max = String(last);
    this.#input.value = String(position);
    this.#input.disabled = last === 0;
    // A label whose width changed would move the slider under the pointer.
    const longest = rounds.reduce((length, { heading }) => Math.max(length, heading.length), 0);
    this.#label.style.width = `${longest}ch`;
    this.#describe();
  }

  focus() {
    this.#input.focus();
  }

  #describe() {
    const heading = this.round?.heading ?? "";
    this.#label.textContent = heading;
    this.#label.title = heading;
    this.#input.ariaValueText = heading;
  }
}
