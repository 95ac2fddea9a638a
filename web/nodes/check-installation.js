// Shows Check Installation's report on the node, with a button that copies it.

/** @import { GraphNode, NodeOutput } from "../host/types.js" */
import { app } from "../host/comfyui.js";
import { addCallback, addDisplayWidget, forNodeType } from "../host/nodes.js";
import { CopyableReport } from "../views/copyable-report.js";

const RESTORE_DELAY_MS = 300;

app.registerExtension({
  name: "graft.check",
  nodeCreated: forNodeType("GraftCheckInstallation", addReport),
});

/** @param {GraphNode} node */
function addReport(node) {
  const report = new CopyableReport();
  addDisplayWidget(node, report.root, { name: "report", type: "graft-check", minWidth: 620, minHeight: 380 });

  /** @param {NodeOutput | undefined} output */
  function showOutput(output) {
    const text = output?.text?.[0];
    if (text !== undefined) report.show(text);
  }

  addCallback(node, "onExecuted", showOutput);
  // After a switch of workflow tabs the node is created again, and the editor restores its outputs just afterwards.
  addCallback(node, "onGraphConfigured", () => {
    setTimeout(() => showOutput(app.nodeOutputs[node.id]), RESTORE_DELAY_MS);
  });
}
