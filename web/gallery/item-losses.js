// An item's loss through the latest run on its dataset, against the other items'.

/** @import { Losses } from "./types.js" */
import { Chart } from "../views/chart.js";
import { element } from "../views/dom.js";

const OWN_COLOUR = "#f59e0b";
const OTHERS_COLOUR = "#8a8a8a";

export class ItemLosses {
  #chart = new Chart(false);
  #explanation = element("p", { className: "graft-muted" });
  root = element(
    "section",
    { className: "graft-item-losses", ariaLabel: "Loss", hidden: true },
    element("h4", { textContent: "Loss" }),
    this.#chart.root,
    this.#explanation,
  );
  /** @type {Losses | null} */
  #shown = null;

  /** @param {Losses | null} losses */
  show(losses) {
    if (losses === this.#shown) return;
    this.#shown = losses;
    this.root.hidden = !losses;
    if (!losses) return this.#chart.destroy();

    this.#explanation.textContent = `By step, in the run ${losses.run}. 1 is the usual loss at the same noise level.`;
    this.#chart.show([
      { label: "This item", colour: OWN_COLOUR, curve: losses.own, look: "points" },
      { label: "Top tenth", colour: OTHERS_COLOUR, curve: losses.high, look: "dashed" },
      { label: "Bottom tenth", colour: OTHERS_COLOUR, curve: losses.low, look: "dashed" },
    ]);
  }
}
