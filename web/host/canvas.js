// Changes the open graph as a user would: in view, selected, and with one step of undo.

/** @import { Place } from "./flat-graph.js" */
/** @import { GraphNode, Widget } from "./types.js" */
import { app } from "./comfyui.js";

const GAP = 50; // around a new node, which leaves room for its title
const SEARCH_STEP = 40;
const SEARCH_RADIUS = 30; // in steps
const READABLE_SCALE = 0.7;
const LAYOUT_DELAY_MS = 150;

/**
 * @template Result
 * @param {() => Result} change
 * @returns {Promise<Result>}
 */
export async function undoable(change) {
  app.canvas.emitBeforeChange();
  try {
    return change();
  } finally {
    app.canvas.setDirty(true, true);
    // The Vue renderer resizes nodes once it has drawn them, which would be a step of undo of its own.
    await new Promise((resolve) => setTimeout(resolve, LAYOUT_DELAY_MS));
    app.canvas.emitAfterChange();
  }
}

/** The nodes of the graph or subgraph that is open. */
export function openNodes() {
  return /** @type {GraphNode[]} */ (app.canvas.graph?.nodes ?? []);
}

/** @param {GraphNode} node */
export function isSelected(node) {
  return app.canvas.selectedItems.has(node);
}

/**
 * Adds a node to the open graph, at the free spot that is nearest to the middle of the view.
 * @param {string} type
 */
export function addNode(type) {
  const node = /** @type {GraphNode | null} */ (window.LiteGraph.createNode(type));
  if (!node) throw new Error(`This ComfyUI has no node ${type}. Restart it, and reload the page.`);
  node.pos = freeSpot(node);
  app.canvas.graph?.add(node);
  return node;
}

/**
 * @param {GraphNode} node
 * @param {Widget} widget
 * @param {string | number} value
 */
export function setValue(node, widget, value) {
  widget.value = value;
  widget.callback?.(value, app.canvas, node);
}

/**
 * Selects a node, and brings it into view if it is not, also from another subgraph.
 * @param {Pick<Place, "node">} place
 */
export function show({ node }) {
  const { canvas } = app;
  if (node.graph && node.graph !== canvas.graph) canvas.setGraph(node.graph);
  if (node.collapsed) node.collapse();
  canvas.selectItems([node]);

  const isReadable = canvas.ds.scale >= READABLE_SCALE;
  if (!isReadable) canvas.ds.scale = READABLE_SCALE;
  const view = visibleArea();
  const [x, y] = node.pos;
  const [width, height] = node.size;
  const isInside = x >= view.left && y - GAP >= view.top && x + width <= view.right && y + height <= view.bottom;
  if (!isInside) {
    const top = view.top + Math.max((view.height - height) / 2, 2 * GAP);
    canvas.ds.offset[0] += view.left + (view.width - width) / 2 - x;
    canvas.ds.offset[1] += top - y;
  }
  canvas.setDirty(true, true);
}

/**
 * @param {"success" | "info" | "warn" | "error"} severity
 * @param {string} summary
 * @param {string} detail
 */
export function toast(severity, summary, detail) {
  app.extensionManager.toast.add({ severity, summary, detail, life: severity === "success" ? 6000 : 12000 });
}

/** The part of the graph that no side panel covers, in the graph's units. */
function visibleArea() {
  const { canvas, ds } = app.canvas;
  const whole = canvas.getBoundingClientRect();
  const free = document.querySelector(".graph-canvas-panel")?.getBoundingClientRect() ?? whole;
  const left = (free.left - whole.left) / ds.scale - ds.offset[0];
  const top = (free.top - whole.top) / ds.scale - ds.offset[1];
  return new DOMRect(left, top, free.width / ds.scale, free.height / ds.scale);
}

/**
 * @param {GraphNode} node
 * @returns {[number, number]}
 */
function freeSpot(node) {
  const view = visibleArea();
  const [width, height] = node.size;
  const middleX = view.left + (view.width - width) / 2;
  const middleY = view.top + (view.height - height) / 2;
  const others = openNodes();

  /** @type {(x: number, y: number) => boolean} */
  const isFree = (x, y) =>
    others.every(({ pos, size }) => {
      const isBeside = x + width + GAP <= pos[0] || pos[0] + size[0] + GAP <= x;
      return isBeside || y + height + GAP <= pos[1] || pos[1] + size[1] + GAP <= y;
    });

  const shifts = Array.from({ length: 2 * SEARCH_RADIUS + 1 }, (_, index) => (index - SEARCH_RADIUS) * SEARCH_STEP);
  const nearest = shifts
    .flatMap((dx) => shifts.map((dy) => ({ dx, dy })))
    .sort((a, b) => Math.hypot(a.dx, a.dy) - Math.hypot(b.dx, b.dy))
    .find(({ dx, dy }) => isFree(middleX + dx, middleY + dy));
  if (nearest) return [middleX + nearest.dx, middleY + nearest.dy];
  return [middleX, Math.max(...others.map(({ pos, size }) => pos[1] + size[1])) + 2 * GAP];
}
