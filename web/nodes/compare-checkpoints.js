// Shows the notes of a comparison on Compare Checkpoints, and plays its clips and sounds, once it has made any.

/** @import { GraphNode } from "../host/types.js" */
/** @import { Comparison } from "../views/types.js" */
import { app } from "../host/comfyui.js";
import { addDisplayWidget, forNodeType, onOutput, setWidgetHidden } from "../host/nodes.js";
import { previewUrl } from "../host/routes.js";
import { element } from "../views/dom.js";
import { PreviewGallery } from "../views/previews.js";

const NOTES = { name: "notes", type: "graft-note", minWidth: 300, minHeight: 60 };
const PLAYERS = { name: "players", type: "graft-players", minWidth: 620, minHeight: 380 }; // three in a row
const GRID_HEIGHT = 200; // left for the editor's own picture of the grid

app.registerExtension({
  name: "graft.compare",
  nodeCreated: forNodeType("GraftCompareCheckpoints", addPlayers),
});

/** @param {GraphNode} node */
function addPlayers(node) {
  const notes = element("div", { className: "graft-loaded" });
  const gallery = new PreviewGallery(previewUrl);
  const content = element("div", { className: "graft-run" }, gallery.root);
  const root = element("div", { className: "graft-panel" }, content);

  onOutput(node, (output) => {
    const [comparison] = /** @type {Comparison[]} */ (output.comparison ?? []);
    if (!comparison) return;
    notes.textContent = comparison.notes.join(" ");
    gallery.show(comparison.run, comparison.rows);

    showIf(comparison.notes.length > 0, node, notes, NOTES);
    showIf(comparison.rows.length > 0, node, root, PLAYERS);
  });
}

/**
 * @param {boolean} isNeeded
 * @param {GraphNode} node
 * @param {HTMLElement} root
 * @param {typeof NOTES} options
 */
function showIf(isNeeded, node, root, options) {
  const widget = node.widgets?.find(({ name }) => name === options.name);
  if (widget) setWidgetHidden(widget, !isNeeded);
  if (widget || !isNeeded) return;

  const height = node.size[1]; // the user may have enlarged it
  addDisplayWidget(node, root, options);
  node.setSize([node.size[0], Math.max(height, node.size[1] + GRID_HEIGHT)]);
}
