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
  // The editor gives all extensions' tabs one container, and does not say when another of them takes it over.
  const takeover = new MutationObserver(close);

  function close() {
    takeover.disconnect();
    content.remove();
    onClose();
  }

  /** @param {HTMLElement} container */
  function render(container) {
    if (content.parentElement === container) return; // the editor calls this whenever it redraws
    container.style.height = "100%";
    container.replaceChildren(content);
    takeover.observe(container, { childList: true });
    onOpen();
  }

  app.extensionManager.registerSidebarTab({ ...labels, type: "custom", render, destroy: close });
}

/**
 * The tab must be closed, since the editor's command toggles it.
 * @param {string} id
 */
export async function openSidebarTab(id) {
  await app.extensionManager.command.execute(`Workspace.ToggleSidebarTab.${id}`);
}
