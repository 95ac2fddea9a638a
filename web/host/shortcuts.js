// Keeps keys, the clipboard and drops from the graph while a dialog covers it.

import { app } from "./comfyui.js";

/** The editor listens for these on the document and the window. */
const EVENTS = ["keydown", "keyup", "copy", "cut", "paste", "drop"];

/** @param {AbortSignal} signal Gives them back. */
export function suspendShortcuts(signal) {
  // On the body, since that has the focus whenever a focused button has been removed.
  for (const type of EVENTS) {
    document.body.addEventListener(type, (event) => event.stopPropagation(), { signal });
  }

  // The editor takes Ctrl+Z before any other listener can. It only refrains while it believes its mask editor is open.
  const editor = /** @type {{ maskeditor_is_opended?: unknown }} */ (app.constructor);
  const original = editor.maskeditor_is_opended;
  editor.maskeditor_is_opended = () => true;
  signal.addEventListener("abort", () => {
    editor.maskeditor_is_opended = original;
  });
}
