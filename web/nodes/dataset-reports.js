// Shows the dataset's health report on Preview Dataset and Encode Dataset, once they have run.

/** @import { GraphNode } from "../host/types.js" */
import { app } from "../host/comfyui.js";
import { addDisplayWidget, forNodeType, onOutputText } from "../host/nodes.js";
import { element } from "../views/dom.js";

app.registerExtension({
  name: "graft.encode-report",
  nodeCreated: forNodeType("GraftEncodeDataset", (node) => addReport(node, 134)),
});

app.registerExtension({
  name: "graft.preview-report",
  nodeCreated: forNodeType("GraftPreviewDataset", (node) => addReport(node, 260)),
});

/**
 * @param {GraphNode} node
 * @param {number} minHeight
 */
function addReport(node, minHeight) {
  const textBox = element("textarea", { className: "graft-dataset-report", readOnly: true });
  textBox.style.minHeight = `${minHeight - 20}px`; // less the widget's margins
  let isShown = false;
  onOutputText(node, (text) => {
    textBox.value = text;
    if (isShown) return;
    isShown = true;
    const [width, height] = node.size;
    addDisplayWidget(node, textBox, { name: "report", type: "graft-report", minWidth: 420, minHeight });
    node.setSize([Math.max(width, node.size[0]), Math.max(height, node.size[1])]); // the user may have enlarged it
  });
}
