// Lets Load Dataset take dropped files, and open its dataset in the gallery.

/** @import { Source } from "../datasets/dropped.js" */
/** @import { GraphNode } from "../host/types.js" */
import { droppedFiles, hasFiles, pickFiles } from "../datasets/dropped.js";
import { folderOf, LOAD_DATASET, optionsOf } from "../datasets/in-graph.js";
import { nameNewDataset } from "../datasets/naming.js";
import { upload } from "../datasets/upload.js";
import { openGallery } from "../gallery/gallery.js";
import { setValue, undoable } from "../host/canvas.js";
import { app } from "../host/comfyui.js";
import { placeOf, sourceOf } from "../host/flat-graph.js";
import { addButton, forNodeType, takeDrops } from "../host/nodes.js";
import { fetchTarget } from "../host/upload-routes.js";

app.registerExtension({
  name: "graft.load-dataset",
  nodeCreated: forNodeType(LOAD_DATASET, (node) => {
    takeDrops(node, hasFiles, (event) => uploadTo(node, droppedFiles(event)));
    addButton(node, "Open gallery", () => showGallery(node));
  }),
});

/**
 * @param {GraphNode} node
 * @param {Source} source
 */
function uploadTo(node, source) {
  const place = placeOf(node);
  const before = folderOf(place);

  /** @param {string[]} paths */
  async function destination(paths) {
    // A template's folder does not exist. Under its name, the next subject would be mixed with this one.
    const exists = before !== "" && (await fetchTarget(before)).exists;
    return exists ? before : nameNewDataset(paths, before);
  }

  void upload(source, destination, async (folder) => {
    const origin = sourceOf(place, "folder");
    const widget = origin?.widget;
    // It may name a part of what was dropped, such as my_edit/after.
    const isSet = `${before}/`.startsWith(`${folder}/`);
    if (!widget || isSet || folderOf(place) !== before) return;
    await undoable(() => setValue(origin.place.node, widget, folder));
  });
}

/** @param {GraphNode} node With no folder yet, it asks for files. */
function showGallery(node) {
  const place = placeOf(node);
  const folder = folderOf(place);
  if (folder) openGallery({ folder, options: optionsOf(place) });
  else pickFiles("files", (source) => uploadTo(node, source));
}
