// A read-only text box with a button that copies its text.

import { element } from "./dom.js";

const COPY_LABEL = "Copy report";

export class CopyableReport {
  root = element("div", { className: "graft-check" });
  #textBox = element("textarea", { readOnly: true, placeholder: "Press Run. The report appears here." });
  #button = element("button", { textContent: COPY_LABEL, disabled: true, onclick: () => this.#copy() });

  constructor() {
    const buttonRow = element("div", { className: "graft-buttons" }, this.#button);
    this.root.append(this.#textBox, buttonRow);
  }

  /** @param {string} text */
  show(text) {
    this.#textBox.value = text;
    this.#button.disabled = false;
    this.#button.textContent = COPY_LABEL;
  }

  #copy() {
    // navigator.clipboard needs HTTPS or localhost, and a rented machine often serves plain HTTP.
    this.#textBox.select();
    const copied = document.execCommand("copy");
    this.#button.textContent = copied ? "Copied" : "Press Ctrl+C";
  }
}
