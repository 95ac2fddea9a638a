// Adds a tab to the editor's sidebar, and opens it.

import { app } from "./comfyui.js";

/**
 * @param {object} tab
 * @param {string} tab.id
 * @param {string} tab.title
 * @param {string} tab.tooltip
 * @param {string} tab.icon CSS classes.
 * @param {HTMLElement} tab.content
 * @param {() => void} tab.onOpen
 * @param {() => void} tab.onClose
 */
export function addSidebarTab({ content, onOpen, onClose, ...labels }) {
  app.extensionManager.registerSidebarTab({
    ...labels,
    type: "custom",
    // The editor calls this again whenever it redraws, and gives all extensions' tabs the same container.
    render(container) {
      if (content.parentElement === container) return;
      container.style.height = "100%";
      container.replaceChildren(content);
      onOpen();
    },
    destroy() {
      content.remove();
      onClose();
    },
  });
}

/**
 * The tab must be closed, since the editor's command toggles it.
 * @param {string} id
 */
export async function openSidebarTab(id) {
  await app.extensionManager.command.execute(`Workspace.ToggleSidebarTab.${id}`);
}
