// Plots one run's training loss and validation loss.

/** @import { Line } from "./chart.js" */
/** @import { MetricsRecord } from "./types.js" */
import { Chart } from "./chart.js";
import { openDialog } from "./dialog.js";
import { element, iconButton } from "./dom.js";
import { branchPoint, modelAloneLoss, smoothedLoss, validationLoss } from "./loss-curves.js";

const TRAINING_COLOUR = "#4c9be8";
const VALIDATION_COLOUR = "#e8952c";

export class LossChart {
  root;
  #chart;
  /**
   * The large one, while its dialog is open.
   * @type {Chart | undefined}
   */
  #enlarged;
  /** @type {MetricsRecord[]} */
  #records = [];

  /** @param {boolean} interactive Whether hovering shows values and dragging zooms. */
  constructor(interactive) {
    this.#chart = new Chart(interactive);
    this.root = this.#chart.root;
    this.root.append(iconButton("expand", "Enlarge the chart", () => this.#enlarge()));
  }

  /** @param {MetricsRecord[]} records */
  show(records) {
    if (records === this.#records) return;
    this.#records = records;
    for (const chart of [this.#chart, this.#enlarged]) {
      if (chart) plot(chart, records);
    }
  }

  /** Until the next `show`. */
  destroy() {
    this.#records = [];
    this.#chart.destroy();
  }

  #enlarge() {
    const chart = new Chart(true);
    const hint = element("p", { className: "graft-muted", textContent: "Drag to zoom. Double-click to see all." });
    const dialog = openDialog({ title: "Loss", content: [chart.root, hint], large: true });
    plot(chart, this.#records);
    this.#enlarged = chart;
    dialog.addEventListener("close", () => {
      chart.destroy();
      this.#enlarged = undefined;
    });
  }
}

/**
 * @param {Chart} chart
 * @param {MetricsRecord[]} records
 */
function plot(chart, records) {
  /** @type {Line[]} */
  const lines = [
    { label: "training", colour: TRAINING_COLOUR, curve: smoothedLoss(records), look: "plain" },
    { label: "validation", colour: VALIDATION_COLOUR, curve: validationLoss(records), look: "points" },
  ];
  const alone = modelAloneLoss(records);
  const lastStep = records.at(-1)?.step ?? 0;
  if (alone !== null && lastStep > 0) {
    const steps = [0, lastStep];
    lines.push({ label: "model alone", colour: VALIDATION_COLOUR, curve: [steps, [alone, alone]], look: "dashed" });
  }
  const branch = branchPoint(records);
  chart.show(lines, branch && { label: `from ${branch.parent}`, untilStep: branch.step });
}
