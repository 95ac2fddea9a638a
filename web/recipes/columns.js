// Places nodes in columns, so that none grows into another: not in the Vue renderer, by its advanced inputs or by a run.

/** @import { GraphNode } from "../host/types.js" */

// Together these have to fit a window of 1440 px at a zoom above 60%, where the canvas starts to draw text.
const WIDTH = 380;
/** @type {Record<string, number>} */
const OTHER_WIDTHS = { MarkdownNote: 340, GraftLoadDataset: 320, PrimitiveString: 320, GraftTrainLora: 460 };
const GAP = 40;
const TITLE_HEIGHT = 30;
const NOTE_HEIGHTS = { least: 300, most: 880, perCharacter: 1.1 };
/** @type {Record<string, number>} For pictures, and for the panel's messages. */
const MORE_HEIGHT = { SaveImage: 340, GraftCompareCheckpoints: 340, GraftClassImages: 340, GraftTrainLora: 60 };
// In the Vue renderer, whose rows are the higher ones.
const SOCKET_HEIGHT = 24;
const WIDGET_HEIGHT = 32;
const TEXT_BOX_HEIGHT = 100;
const FOOTER_HEIGHT = 50;
const REPORT_HEIGHT = 260; // what one of Graft's nodes may show after a run

/** @param {GraphNode[][]} columns */
export function arrangeInColumns(columns) {
  const filled = columns.filter((nodes) => nodes.length);
  let left = 0;
  for (const nodes of filled) {
    const width = Math.max(...nodes.map((node) => Math.max(OTHER_WIDTHS[node.type] ?? WIDTH, node.computeSize()[0])));
    let top = 0;
    for (const node of nodes) {
      node.setSize([width, heightOf(node)]);
      node.setPos(left, top);
      top += greatestHeightOf(node) + GAP + TITLE_HEIGHT;
    }
    left += width + GAP;
  }
}

/**
 * A column for each step of the way, with each node after all that it reads from.
 * @param {GraphNode[]} nodes
 * @returns {GraphNode[][]}
 */
export function byDepth(nodes) {
  /** @type {(node: GraphNode) => number} */
  const depthOf = (node) => {
    const sources = nodes.filter((other) => node.inputs.some((_, slot) => node.getInputNode(slot) === other));
    return Math.max(0, ...sources.map((source) => depthOf(source) + 1));
  };
  // Settings that read from no node would make the loaders' column too long.
  const columnOf = (/** @type {GraphNode} */ node) => Math.max(2 * depthOf(node), Number(/Settings$/.test(node.type)));
  const columns = Map.groupBy(nodes, columnOf);
  return [...columns].sort(([a], [b]) => a - b).map(([, column]) => column);
}

/** @param {GraphNode} node */
function heightOf(node) {
  if (node.type === "MarkdownNote") {
    const { least, most, perCharacter } = NOTE_HEIGHTS;
    return Math.min(Math.max(least, Math.round(String(node.widgets?.[0]?.value).length * perCharacter)), most);
  }
  const textBoxes = node.widgets?.filter(({ type }) => type === "customtext").length ?? 0;
  return node.computeSize()[1] + textBoxes * TEXT_BOX_HEIGHT + (MORE_HEIGHT[node.type] ?? 0);
}

/** @param {GraphNode} node */
function greatestHeightOf(node) {
  const sockets = Math.max(node.inputs.filter(({ widget }) => !widget).length, node.outputs.length);
  const widgets = (node.widgets ?? []).map(({ type }) => (type === "customtext" ? TEXT_BOX_HEIGHT : WIDGET_HEIGHT));
  const rows = sockets * SOCKET_HEIGHT + widgets.reduce((sum, height) => sum + height, 0) + FOOTER_HEIGHT;
  const hasReport = node.type.startsWith("Graft");
  return Math.max(node.size[1], rows + (hasReport ? REPORT_HEIGHT : 0));
}
