// A modal dialog, on the browser's own <dialog>, so that it works in the editor and in the report.

import { element, iconButton } from "./dom.js";

/**
 * Shows a dialog until it is closed, and then removes it. Escape or a click beside it closes it too.
 * @param {object} options
 * @param {string} options.title
 * @param {(Node | string)[]} options.content
 * @param {HTMLElement[]} [options.actions] The buttons at its foot.
 * @param {boolean} [options.large] Whether it fills most of the window.
 */
export function openDialog({ title, content, actions = [], large = false }) {
  const dialog = element("dialog", { className: `graft graft-dialog${large ? " large" : ""}`, ariaLabel: title });
  const close = iconButton("times", "Close", () => dialog.close());
  dialog.append(
    element("header", {}, element("h2", { textContent: title }), close),
    element("div", { className: "graft-dialog-body" }, ...content),
  );
  if (actions.length > 0) dialog.append(element("footer", {}, ...actions));

  dialog.addEventListener("close", () => dialog.remove());
  dialog.addEventListener("keydown", (event) => event.stopPropagation()); // from the editor's shortcuts
  dialog.addEventListener("pointerdown", (event) => {
    if (event.target === dialog) dialog.close(); // its children cover all but the backdrop
  });
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}
