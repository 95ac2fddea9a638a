// Finds out what the open workflow says about a dataset.

/** @import { Place } from "../host/flat-graph.js" */
import { openGallery } from "../gallery/gallery.js";
import { isSelected } from "../host/canvas.js";
import { isActive, knownValue, placesOfType } from "../host/flat-graph.js";

export const LOAD_DATASET = "GraftLoadDataset";

/**
 * With the settings of a Load Dataset that has this folder, if there is one. A selected one is preferred.
 * @param {string} folder
 */
export function openDataset(folder) {
  const places = placesOfType(LOAD_DATASET).filter((place) => isSameFolder(folderOf(place), folder));
  const place = places.find(({ node }) => isSelected(node)) ?? places.find(({ node }) => isActive(node)) ?? places[0];
  openGallery({ folder, options: place ? optionsOf(place) : {} });
}

/**
 * Empty if only running the workflow would tell.
 * @param {Place} place
 */
export function folderOf(place) {
  return String(knownValue(place, "folder") ?? "").trim();
}

/**
 * The values of its other inputs, as far as the editor knows them.
 * @param {Place} place
 */
export function optionsOf(place) {
  const widgets = (place.node.widgets ?? []).filter(({ name, serialize }) => name !== "folder" && serialize !== false);
  const values = widgets.map(({ name }) => [name, knownValue(place, name)]);
  return Object.fromEntries(values.filter(([, value]) => value !== undefined));
}

/**
 * @param {string} typed It may have its root in front, or be a full path.
 * @param {string} folder
 */
function isSameFolder(typed, folder) {
  const path = typed.replaceAll("\\", "/").replace(/^["']|\/*["']?$/g, "");
  return path === folder || path.replace(/^(.*\/)?(datasets|input)\//, "") === folder;
}
