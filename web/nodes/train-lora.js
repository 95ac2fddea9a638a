// Puts the live panel on the Train LoRA node.

/** @import { RunQuery } from "../host/routes.js" */
/** @import { GraphNode } from "../host/types.js" */
import { branchInstead } from "../graph/actions.js";
import { app } from "../host/comfyui.js";
import { addCallback, addDisplayWidget, forNodeType, isInputLinked, widgetValue } from "../host/nodes.js";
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
    hasExperts: () => isInputLinked(node, "low_noise_model"),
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
  // A name that comes from another node is known only to the server.
  if (isInputLinked(node, "name")) return { node: String(node.id) };
  return { name: String(widgetValue(node, "name")) };
}
