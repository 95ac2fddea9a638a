// A dialog in which several checkpoints are ticked.

import { element } from "../views/dom.js";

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

  const apply = element("button", { value: "apply", disabled: ticked().length === 0 }, "Apply");
  const cancel = element("button", { onclick: () => dialog.close() }, "Cancel");
  cancel.type = "button"; // Enter applies
  const form = element(
    "form",
    { method: "dialog", onchange: () => apply.toggleAttribute("disabled", ticked().length === 0) },
    element("h3", {}, title),
    element("div", {}, ...boxes.map((box) => element("label", {}, box, box.value))),
    element("footer", {}, cancel, apply),
  );
  const dialog = element("dialog", { className: "graft-several", ariaLabel: title }, form);
  dialog.addEventListener("keydown", (event) => event.stopPropagation()); // the editor would act on the graph
  document.body.append(dialog);
  dialog.showModal();

  return new Promise((resolve) => {
    dialog.addEventListener("close", () => {
      dialog.remove();
      resolve(dialog.returnValue === "apply" ? ticked().join(", ") : null);
    });
  });
}
