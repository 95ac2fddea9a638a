// Keeps the nodes' inputs in step with the graph and the server: lists of runs, decimals and unused settings.

/** @import { GraphNode } from "../host/types.js" */
import { keepDecimals, showDecimals } from "../graph/decimals.js";
import { addLists, refreshLists, updateLists } from "../graph/list-widgets.js";
import { fetchUnusedTable } from "../graph/routes.js";
import { markUnusedInputs } from "../graph/unused.js";
import { api, app } from "../host/comfyui.js";

// All depend on links and on other nodes' widgets, and no one event covers those.
const POLL_INTERVAL_MS = 300;

app.registerExtension({
  name: "graft.lists",
  nodeCreated: (node) => addLists(/** @type {GraphNode} */ (node)),
  setup() {
    setInterval(updateLists, POLL_INTERVAL_MS);
    // A list can only be opened by a press or from the keyboard, so an editor that is left alone asks nothing.
    for (const event of ["pointerdown", "focusin"]) document.addEventListener(event, refreshLists, true);
    api.addEventListener("status", refreshLists);
  },
});

app.registerExtension({
  name: "graft.decimals",
  nodeCreated: (node) => keepDecimals(/** @type {GraphNode} */ (node)),
  setup() {
    setInterval(showDecimals, POLL_INTERVAL_MS);
  },
});

app.registerExtension({
  name: "graft.settings",
  async setup() {
    const table = await fetchUnusedTable();
    setInterval(() => markUnusedInputs(table), POLL_INTERVAL_MS);
  },
});
