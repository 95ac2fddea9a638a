// Hides the inputs of Adapter Settings that the algorithm chosen on Train LoRA does not use.

/** @import { GraphNode } from "../host/types.js" */
import { app } from "../host/comfyui.js";
import {
  isInputLinked,
  nodesLinkedToOutput,
  nodesOfType,
  resizeToFit,
  setWidgetHidden,
  widgetValue,
} from "../host/nodes.js";

const POLL_INTERVAL_MS = 300;

app.registerExtension({
  name: "graft.settings",
  setup() {
    // The result depends on links and on other nodes' widgets, and no one event covers those.
    setInterval(() => nodesOfType("GraftAdapterSettings").forEach(hideUnusedInputs), POLL_INTERVAL_MS);
  },
});

/** @param {GraphNode} node */
function hideUnusedInputs(node) {
  const chosen = chosenAlgorithms(node);
  const inputs = node.constructor.nodeData.input.optional;
  let changed = false;
  for (const widget of node.widgets ?? []) {
    const usedBy = inputs[widget.name]?.[1].algorithms;
    const hidden = isUnused(usedBy, chosen);
    changed ||= hidden !== Boolean(widget.hidden);
    setWidgetHidden(widget, hidden);
  }
  if (changed) {
    resizeToFit(node);
    node.setDirtyCanvas(true, true);
  }
}

/**
 * The algorithms of the nodes that take these settings, or null if the editor cannot know them all.
 * @param {GraphNode} node
 * @returns {string[] | null}
 */
function chosenAlgorithms(node) {
  // An adapter that is continued from a file has that file's algorithm.
  if (widgetValue(node, "continue_from") !== "none") return null;

  const algorithms = [];
  for (const trainNode of nodesLinkedToOutput(node, 0)) {
    const algorithm = widgetValue(trainNode, "algorithm");
    if (!algorithm || isInputLinked(trainNode, "algorithm")) return null;
    algorithms.push(String(algorithm));
  }
  return algorithms.length > 0 ? algorithms : null;
}

/**
 * @param {string[] | undefined} usedBy The algorithms that use an input, or undefined if all do.
 * @param {string[] | null} chosen
 */
function isUnused(usedBy, chosen) {
  if (!usedBy || !chosen) return false;
  return !chosen.some((algorithm) => usedBy.includes(algorithm));
}
