// Loads the open workflow again, as the Templates dialog would.

/** @import { EditorGraph } from "./types.js" */
import { app } from "./comfyui.js";
import { tabs } from "./workflows.js";

/** The editor then looks for missing model files, and the graph's first row is fitted to the window. */
export async function reopenAsTemplate() {
  const saved = /** @type {EditorGraph} */ (/** @type {unknown} */ (app.rootGraph.serialize()));
  await app.loadGraphData({ ...saved, id: undefined }, true, true, /** @type {never} */ (tabs().activeWorkflow));

  // With several datasets, one under another, the whole graph would be too small to read.
  const top = Math.min(...app.rootGraph.nodes.map(({ pos }) => pos[1]));
  const nodes = app.rootGraph.nodes.filter(({ pos }) => pos[1] === top);
  const right = Math.max(...nodes.map(({ pos, size }) => pos[0] + size[0]));
  const bottom = Math.max(...nodes.map(({ pos, size }) => pos[1] + size[1]));
  app.canvas.ds.fitToBounds([0, 0, right, bottom]);
  app.canvas.setDirty(true, true);
}
