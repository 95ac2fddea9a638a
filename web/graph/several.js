// A dialog in which several checkpoints are ticked.

import { openDialog } from "../views/dialog.js";
import { button, element } from "../views/dom.js";

/**
 * @param {string} title
 * @param {string[]} values
 * @param {string} current
 * @returns {Promise<string | null>} The ticked values as one text, or null if the user backs out.
 */
export function chooseSeveral(title, values, current) {
  const chosen = current.split(/\s*[,;]\s*/);
  const boxes = values.map((value) => element("input", { type: "checkbox", value, checked: chosen.includes(value) }));
  const ticked = () => boxes.filter((box) => box.checked).map((box) => box.value);

  const cancel = button("Cancel", () => dialog.close());
  const apply = button("Apply", () => dialog.close("apply"), { kind: "primary" });
  const update = () => apply.toggleAttribute("disabled", ticked().length === 0);
  update();

  const labels = boxes.map((box) => element("label", {}, box, box.value));
  const content = [element("div", { className: "graft-several", onchange: update }, ...labels)];
  const dialog = openDialog({ title, content, actions: [cancel, apply] });
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => resolve(dialog.returnValue === "apply" ? ticked().join(", ") : null));
  });
}
