// Puts the live panel on the Train LoRA node.

/** @import { RunQuery } from "../host/routes.js" */
/** @import { GraphNode } from "../host/types.js" */
import { branchInstead } from "../graph/actions.js";
import { app } from "../host/comfyui.js";
import { executionId, knownValue, placeOf, sourceOf } from "../host/flat-graph.js";
import { addCallback, addDisplayWidget, forNodeType } from "../host/nodes.js";
import { isExecuting, watchQueue } from "../host/queue.js";
import { loadStylesheets } from "../host/styles.js";
import { RunPanel } from "../panel/panel.js";
import { showInSidebar } from "../sidebar/extension.js";

app.registerExtension({
  name: "graft.panel",
  init() {
    loadStylesheets();
    watchQueue();
  },
  nodeCreated: forNodeType("GraftTrainLora", addPanel),
});

/** @param {GraphNode} node */
function addPanel(node) {
  const panel = new RunPanel({
    query: () => runQuery(node),
    hasExperts: () => sourceOf(placeOf(node), "low_noise_model") !== null,
    isExecuting: () => isExecuting(node),
    branchInstead: (run, step) => branchInstead(node, run, step),
    showInSidebar,
  });
  addDisplayWidget(node, panel.root, { name: "panel", type: "graft-panel", minWidth: 420, minHeight: 380 });
  addCallback(node, "onAdded", () => panel.startPolling());
  addCallback(node, "onRemoved", () => panel.stopPolling());
}

/**
 * @param {GraphNode} node
 * @returns {RunQuery}
 */
function runQuery(node) {
  const place = placeOf(node);
  const name = knownValue(place, "name");
  // A name that another node works out is known only to the server.
  return name === undefined ? { node: executionId(place) } : { name: String(name) };
}
