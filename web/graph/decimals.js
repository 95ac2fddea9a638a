// Keeps and shows the numbers in Graft's float widgets as they are typed.
// The editor would round each to the digits of the step that its arrows take, and a schema cannot part the two.

/** @import { GraphNode, Widget } from "../host/types.js" */
import { allPlaces, sourceOf } from "../host/flat-graph.js";
import { setWidgetOptions } from "../host/nodes.js";

// Digits beyond these are the error of the arrows' sums, as in 0.1 + 0.2.
const MOST_DECIMALS = 15;
const MOST_DIGITS = 13;
const PLAIN = new Intl.NumberFormat("en", { maximumFractionDigits: MOST_DECIMALS, minimumFractionDigits: 1 });

/** @param {GraphNode} node */
export function keepDecimals(node) {
  for (const widget of floatWidgets(node)) {
    setWidgetOptions(widget, { round: 0 });
    widget.callback = (value) => {
      widget.value = withoutError(value);
      showDecimalsOf(node, widget);
    };
  }
}

/** For values that were loaded or undone, and for widgets that are on a subgraph's node. */
export function showDecimals() {
  for (const place of allPlaces()) {
    for (const { name } of floatWidgets(place.node)) {
      const source = sourceOf(place, name);
      if (source?.widget?.type === "number") showDecimalsOf(source.place.node, source.widget);
    }
  }
}

/**
 * @param {GraphNode} node
 * @returns {Widget[]}
 */
function floatWidgets(node) {
  if (!node.comfyClass?.startsWith("Graft")) return [];
  const names = node.inputs.filter(({ type }) => type === "FLOAT").map(({ name }) => name);
  return (node.widgets ?? []).filter(({ name }) => names.includes(name));
}

/**
 * @param {GraphNode} node
 * @param {Widget} widget
 */
function showDecimalsOf(node, widget) {
  const [, decimals = ""] = PLAIN.format(withoutError(widget.value)).split(".");
  if (widget.options.precision === decimals.length) return;
  setWidgetOptions(widget, { precision: decimals.length });
  node.setDirtyCanvas(true);
}

/** @param {unknown} value */
function withoutError(value) {
  return Number(Number(Number(value).toFixed(MOST_DECIMALS)).toPrecision(MOST_DIGITS));
}
