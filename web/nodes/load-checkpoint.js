// Says on Load Run Checkpoint which run and steps it has applied, and whether that run has a successor.

/** @import { GraphNode } from "../host/types.js" */
import { app } from "../host/comfyui.js";
import { addDisplayWidget, forNodeType, onOutputText } from "../host/nodes.js";
import { element } from "../views/dom.js";

app.registerExtension({
  name: "graft.load-checkpoint",
  nodeCreated: forNodeType("GraftLoadCheckpoint", addNote),
});

/** @param {GraphNode} node */
function addNote(node) {
  const note = element("div", { className: "graft-loaded" });
  onOutputText(node, (text) => {
    note.textContent = text;
    if (node.widgets?.some(({ name }) => name === "loaded")) return;
    addDisplayWidget(node, note, { name: "loaded", type: "graft-note", minWidth: 300, minHeight: 70 });
  });
}
