// Plots a run's training loss and validation loss.

/** @import { MetricsRecord } from "./types.js" */
import uPlot from "../vendor/uPlot.esm.js";
import { element } from "./dom.js";
import { lossCurves } from "./loss-curves.js";

export class LossChart {
  root = element("div", { className: "graft-chart" });
  #plot;

  /**
   * @param {object} options
   * @param {number} options.height In pixels. The width follows that of `root`.
   * @param {boolean} options.interactive Whether hovering shows values and dragging zooms.
   */
  constructor({ height, interactive }) {
    this.#plot = new uPlot(plotOptions(height, interactive), [[], [], []], this.root);

    const observer = new ResizeObserver(() => {
      const width = this.root.clientWidth; // zero while the chart is hidden
      if (width) this.#plot.setSize({ width, height });
    });
    observer.observe(this.root);
  }

  /** @param {MetricsRecord[]} records */
  show(records) {
    const { steps, smoothed, validation } = lossCurves(records);
    this.#plot.setData([steps, smoothed, validation]);
  }
}

/**
 * @param {number} height
 * @param {boolean} interactive
 * @returns {uPlot.Options}
 */
function plotOptions(height, interactive) {
  /** @type {uPlot.Axis} */
  const axis = {
    stroke: "#999",
    grid: { stroke: "#8883", width: 1 },
    ticks: { show: false },
  };
  /** @type {uPlot.Series} */
  const curve = {
    spanGaps: true,
    value: (_plot, loss) => loss?.toPrecision(3) ?? "",
  };
  return {
    width: 300, // until the chart has been laid out
    height,
    scales: { x: { time: false } },
    axes: [
      { ...axis, size: 26 },
      { ...axis, size: 48 },
    ],
    series: [
      { label: "step" },
      { ...curve, label: "smoothed loss", stroke: "#4c9be8", width: 1.5, points: { show: false } },
      { ...curve, label: "validation", stroke: "#f0a030", width: 2, points: { show: true, size: 6 } },
    ],
    cursor: { show: interactive },
    legend: { live: interactive },
  };
}
