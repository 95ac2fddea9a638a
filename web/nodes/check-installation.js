// Shows Check Installation's report on the node, with a button that copies it.

/** @import { GraphNode } from "../host/types.js" */
import { app } from "../host/comfyui.js";
import { addDisplayWidget, forNodeType, onOutputText } from "../host/nodes.js";
import { CopyableReport } from "../views/copyable-report.js";

app.registerExtension({
  name: "graft.check",
  nodeCreated: forNodeType("GraftCheckInstallation", addReport),
});

/** @param {GraphNode} node */
function addReport(node) {
  const report = new CopyableReport();
  addDisplayWidget(node, report.root, { name: "report", type: "graft-check", minWidth: 620, minHeight: 380 });
  onOutputText(node, (text) => report.show(text));
}
