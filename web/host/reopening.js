// Loads the open workflow again, as the Templates dialog would.

/** @import { EditorGraph } from "./types.js" */
import { app } from "./comfyui.js";

/** The editor then fits the graph to the window, and looks for missing model files. */
export async function reopenAsTemplate() {
  const { workflow } = /** @type {{ workflow: { activeWorkflow: never } }} */ (
    /** @type {unknown} */ (app.extensionManager)
  );
  const saved = /** @type {EditorGraph} */ (/** @type {unknown} */ (app.rootGraph.serialize()));
  await app.loadGraphData(saved, true, true, workflow.activeWorkflow, { openSource: "template" });
}
