// Registers the Graft tab in the editor's sidebar.

import { app } from "../host/comfyui.js";
import { addSidebarTab, openSidebarTab } from "../host/sidebar.js";
import { GraftTab } from "./tab.js";

const ID = "graft";
const tab = new GraftTab();

app.registerExtension({
  name: "graft.sidebar",
  setup() {
    addSidebarTab({
      id: ID,
      title: "Graft",
      tooltip: "Graft's training runs and datasets",
      icon: "pi pi-chart-line",
      content: tab.root,
      onOpen: () => tab.startPolling(),
      onClose: () => tab.stopPolling(),
    });
  },
});

/** @param {string} run */
export async function showInSidebar(run) {
  tab.showRun(run);
  if (!tab.root.isConnected) await openSidebarTab(ID);
}
