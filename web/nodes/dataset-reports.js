// Shows the report of each node that reads or changes a dataset, once it has run.

/** @import { GraphNode } from "../host/types.js" */
import { showVerdictOutside } from "../datasets/verdict.js";
import { app } from "../host/comfyui.js";
import { addDisplayWidget, forNodeType, onOutputText } from "../host/nodes.js";
import { element } from "../views/dom.js";

const MIN_HEIGHTS = {
  GraftEncodeDataset: 134,
  GraftPreviewDataset: 260,
  GraftCaptionDataset: 90,
  GraftDatasetItems: 70,
  GraftUpdateDataset: 90,
};

for (const [type, minHeight] of Object.entries(MIN_HEIGHTS)) {
  app.registerExtension({
    name: `graft.report.${type}`,
    nodeCreated: forNodeType(type, (node) => addReport(node, minHeight)),
  });
}

app.registerExtension({
  name: "graft.verdict",
  nodeCreated: forNodeType("GraftEncodeDataset", showVerdictOutside),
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
