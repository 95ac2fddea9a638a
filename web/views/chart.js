// A line chart of losses over steps, which fills its element.

/** @import { Curve } from "./loss-curves.js" */
import uPlot from "../vendor/uPlot.esm.js";
import { element, redraw } from "./dom.js";
import { formatCount, formatLoss } from "./format.js";

/**
 * @typedef {object} Line
 * @property {string} label
 * @property {string} colour
 * @property {Curve} curve
 * @property {"plain" | "points" | "dashed"} look
 */

/** @typedef {{ label: string, untilStep: number }} Shade */

// Greys that read on a light and on a dark ground.
const TEXT_COLOUR = "#8a8a8a";
const GRID_COLOUR = "#8883";
const SHADE_COLOUR = "#8882";
const MOST_POINTS = 60; // more would hide their line

export class Chart {
  #area = element("div", { className: "graft-plot" });
  #legend = element("div", { className: "graft-legend" });
  root = element("div", { className: "graft-chart" }, this.#area, this.#legend);
  #interactive;
  /** @type {uPlot | undefined} */
  #plot;
  /** The lines that `#plot` was made for, as JSON. */
  #linesKey = "";
  /** @type {Line[]} */
  #lines = [];
  /** @type {Shade | null} */
  #shade = null;
  #isZoomed = false;

  /** @param {boolean} interactive Whether hovering shows values and dragging zooms. */
  constructor(interactive) {
    this.#interactive = interactive;
    new ResizeObserver(() => this.#fit()).observe(this.#area);
    this.#area.addEventListener("dblclick", () => {
      this.#isZoomed = false;
    });
  }

  /**
   * @param {Line[]} lines
   * @param {Shade | null} [shade] A part at the start to set apart.
   */
  show(lines, shade = null) {
    this.#lines = lines.filter(({ curve }) => curve[0].length > 0);
    this.#shade = shade;
    this.#showLegend();

    const data = this.#lines.length > 0 ? uPlot.join(this.#lines.map(({ curve }) => curve)) : [[]];
    const linesKey = JSON.stringify(this.#lines.map(({ label, colour }) => [label, colour]));
    if (this.#plot && linesKey === this.#linesKey) {
      this.#plot.setData(/** @type {uPlot.AlignedData} */ (data), !this.#isZoomed);
      return;
    }
    this.destroy();
    this.#linesKey = linesKey;
    this.#plot = new uPlot(this.#options(), /** @type {uPlot.AlignedData} */ (data), this.#area);
    this.#fit();
  }

  /** uPlot keeps every plot alive until this is called. */
  destroy() {
    this.#plot?.destroy();
    this.#plot = undefined;
    this.#isZoomed = false;
  }

  #fit() {
    const { clientWidth: width, clientHeight: height } = this.#area; // zero while the chart is hidden
    if (width && height) this.#plot?.setSize({ width, height });
  }

  /** @param {number} [step] The one under the pointer. */
  #showLegend(step) {
    const entries = this.#lines.map(({ label, colour, curve, look }) => {
      const text = step === undefined ? label : `${label} ${formatLoss(nearestLoss(curve, step))}`;
      return { text, colour, look: String(look) };
    });
    if (this.#shade) entries.push({ text: this.#shade.label, colour: GRID_COLOUR, look: "shade" });

    redraw(this.#legend, [step, entries], () => [
      ...(step === undefined ? [] : [element("b", { textContent: `step ${formatCount(step)}` })]),
      ...entries.map(({ text, colour, look }) => element("span", {}, swatch(colour, look), text)),
    ]);
  }

  /** @param {uPlot} plot */
  #drawShade(plot) {
    if (!this.#shade) return;
    const { left, top, width, height } = plot.bbox;
    const end = Math.min(left + width, plot.valToPos(this.#shade.untilStep, "x", true));
    plot.ctx.save();
    plot.ctx.fillStyle = SHADE_COLOUR;
    plot.ctx.fillRect(left, top, Math.max(0, end - left), height);
    plot.ctx.restore();
  }

  /** @returns {uPlot.Options} */
  #options() {
    /** @type {uPlot.Axis} */
    const axis = {
      stroke: TEXT_COLOUR,
      font: "11px Inter, system-ui, sans-serif",
      grid: { stroke: GRID_COLOUR, width: 1 },
      ticks: { show: false },
      gap: 3,
    };
    return {
      width: 300, // until the chart has been laid out
      height: 100,
      padding: [6, 14, 0, 0],
      scales: { x: { time: false } },
      axes: [
        { ...axis, size: 18, space: 60, incrs: wholeIncrements() },
        { ...axis, size: 40, space: 22 },
      ],
      series: [{}, ...this.#lines.map(series)],
      cursor: { show: this.#interactive, y: false, points: { show: false } },
      legend: { show: false },
      hooks: {
        drawClear: [(plot) => this.#drawShade(plot)],
        setCursor: [({ cursor, data }) => this.#showLegend(cursor.idx == null ? undefined : data[0][cursor.idx])],
        setSelect: [
          () => {
            this.#isZoomed = true;
          },
        ],
      },
    };
  }
}

/**
 * A sample of a line, for a legend.
 * @param {string} colour
 * @param {string} [look]
 */
export function swatch(colour, look = "plain") {
  const sample = element("i", { className: `graft-swatch ${look}` });
  sample.style.color = colour;
  return sample;
}

/**
 * @param {Line} line
 * @returns {uPlot.Series}
 */
function series({ colour, look, curve }) {
  const count = curve[0].length;
  return {
    stroke: colour,
    spanGaps: true,
    width: look === "dashed" ? 1 : 1.5,
    dash: look === "dashed" ? [4, 4] : [],
    points: { show: look === "points" && count <= MOST_POINTS, size: 5, fill: colour },
  };
}

/** 1, 2, 5, 10, 20 and so on, since there is no half step. */
function wholeIncrements() {
  return Array.from({ length: 8 }, (_, power) => [1, 2, 5].map((digit) => digit * 10 ** power)).flat();
}

/**
 * @param {Curve} curve
 * @param {number} step
 */
function nearestLoss([steps, losses], step) {
  const distances = steps.map((other) => Math.abs(other - step));
  const least = distances.reduce((a, b) => Math.min(a, b));
  return losses[distances.indexOf(least)] ?? Number.NaN;
}
