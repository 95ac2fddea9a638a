// Plays the clips and sounds of a comparison on Compare Checkpoints, once it has made any.

/** @import { GraphNode } from "../host/types.js" */
/** @import { Comparison } from "../views/types.js" */
import { app } from "../host/comfyui.js";
import { addDisplayWidget, forNodeType, onOutput, setWidgetHidden } from "../host/nodes.js";
import { previewUrl } from "../host/routes.js";
import { element } from "../views/dom.js";
import { PreviewGallery } from "../views/previews.js";

const MIN_WIDTH = 620; // for three players in a row
const MIN_HEIGHT = 380;
const GRID_HEIGHT = 200; // left for the editor's own picture of the grid

app.registerExtension({
  name: "graft.compare",
  nodeCreated: forNodeType("GraftCompareCheckpoints", addPlayers),
});

/** @param {GraphNode} node */
function addPlayers(node) {
  const notes = element("div", { className: "graft-summary" });
  const gallery = new PreviewGallery(previewUrl);
  const content = element("div", { className: "graft-run" }, notes, gallery.root);
  const root = element("div", { className: "graft-panel" }, content);

  onOutput(node, (output) => {
    const [comparison] = /** @type {Comparison[]} */ (output.comparison ?? []);
    if (!comparison) return;
    notes.textContent = comparison.notes.join(" ");
    gallery.show(comparison.run, comparison.rows);

    const isEmpty = comparison.rows.length === 0 && comparison.notes.length === 0;
    const widget = node.widgets?.find(({ name }) => name === "players");
    if (widget) setWidgetHidden(widget, isEmpty);
    else if (!isEmpty) addWidget(node, root);
  });
}

/**
 * @param {GraphNode} node
 * @param {HTMLElement} root
 */
function addWidget(node, root) {
  const height = node.size[1]; // the user may have enlarged it
  addDisplayWidget(node, root, { name: "players", type: "graft-players", minWidth: MIN_WIDTH, minHeight: MIN_HEIGHT });
  node.setSize([node.size[0], Math.max(height, node.size[1] + GRID_HEIGHT)]);
}
