// The crop, as a box over the picture that is moved and resized by the pointer or the arrow keys.

/** @import { Commands } from "./keys.js" */
/** @import { Box } from "./types.js" */
import { element } from "../views/dom.js";
import { clamp, drag, percent } from "./drag.js";
import { runKey } from "./keys.js";

const HANDLES = ["n", "e", "s", "w", "nw", "ne", "se", "sw"];
/** These two are fractions of the picture's side. */
const LEAST_SIDE = 0.05;
const KEY_STEP = 0.01;
/** @type {Record<string, [number, number]>} */
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

export class CropBox {
  #clear = element("div");
  /** Darkens what is cut off. */
  shade = element("div", { className: "graft-crop-shade" }, this.#clear);
  root = element("div", { className: "graft-crop", role: "group", ariaLabel: "Crop", tabIndex: 0 });
  /** @type {Box} */
  #box = [0, 0, 1, 1];
  /** Whether the user is changing it, and has not let go yet. */
  #isChanging = false;
  #onChange;

  /**
   * @param {HTMLElement} picture The element that it lies in.
   * @param {(box: Box) => void} onChange
   */
  constructor(picture, onChange) {
    this.#onChange = onChange;
    for (const edges of HANDLES) {
      const handle = element("span");
      handle.dataset.edges = edges;
      this.root.append(handle);
    }

    this.root.onpointerdown = (press) => {
      const { edges } = /** @type {HTMLElement} */ (press.target).dataset;
      const start = this.#box;
      /** @type {(dx: number, dy: number) => void} */
      const follow = (dx, dy) => this.#change(edges ? resized(start, edges, dx, dy) : moved(start, dx, dy));
      drag(press, picture, follow, () => this.#commit());
    };

    /** @type {Commands} */
    const commands = {};
    for (const [key, [x, y]] of Object.entries(ARROWS)) {
      commands[key] = () => this.#change(moved(this.#box, x * KEY_STEP, y * KEY_STEP));
      commands[`Shift+${key}`] = () => this.#change(resized(this.#box, "se", x * KEY_STEP, y * KEY_STEP));
    }
    this.root.onkeydown = (event) => runKey(event, commands);
    this.root.onkeyup = ({ key }) => key in ARROWS && this.#commit();
    this.root.onblur = () => this.#commit();
  }

  /** @param {Box} box */
  show(box) {
    if (!this.#isChanging) this.#draw(box);
  }

  /** @param {Box} box */
  #draw(box) {
    this.#box = box;
    place(this.root, box);
    place(this.#clear, box);
  }

  /** @param {Box} box */
  #change(box) {
    if (box.every((side, index) => side === this.#box[index])) return;
    this.#isChanging = true;
    this.#draw(box);
  }

  #commit() {
    if (!this.#isChanging) return;
    this.#isChanging = false;
    this.#onChange(/** @type {Box} */ (this.#box.map((side) => Number(side.toFixed(4)))));
  }
}

/**
 * @param {HTMLElement} shown
 * @param {Box} box
 */
export function place(shown, [left, top, right, bottom]) {
  shown.style.inset = [top, 1 - right, 1 - bottom, left].map(percent).join(" ");
}

/**
 * @param {Box} box
 * @param {number} dx
 * @param {number} dy
 * @returns {Box}
 */
function moved([left, top, right, bottom], dx, dy) {
  const x = clamp(dx, -left, 1 - right);
  const y = clamp(dy, -top, 1 - bottom);
  return [left + x, top + y, right + x, bottom + y];
}

/**
 * @param {Box} box
 * @param {string} edges Those that move, as points of the compass.
 * @param {number} dx
 * @param {number} dy
 * @returns {Box}
 */
function resized([left, top, right, bottom], edges, dx, dy) {
  return [
    edges.includes("w") ? clamp(left + dx, 0, right - LEAST_SIDE) : left,
    edges.includes("n") ? clamp(top + dy, 0, bottom - LEAST_SIDE) : top,
    edges.includes("e") ? clamp(right + dx, left + LEAST_SIDE, 1) : right,
    edges.includes("s") ? clamp(bottom + dy, top + LEAST_SIDE, 1) : bottom,
  ];
}
