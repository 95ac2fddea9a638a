// The buttons that send commands to a run while it trains.

/** @import { Command, RunState } from "../views/types.js" */
import { element } from "../views/dom.js";

/** @type {{ command: Command, label: string }[]} */
const BUTTONS = [
  { command: "save", label: "Save now" },
  { command: "preview", label: "Preview now" },
  { command: "finish", label: "Finish now" },
];

export class CommandButtons {
  root = element("div", { className: "graft-buttons" });
  /** @type {Map<Command, HTMLButtonElement>} */
  #buttons = new Map();

  /** @param {(command: Command) => void} onPress */
  constructor(onPress) {
    for (const { command, label } of BUTTONS) {
      const button = element("button", {
        name: command,
        textContent: label,
        disabled: true,
        onclick: () => onPress(command),
      });
      this.#buttons.set(command, button);
      this.root.append(button);
    }
  }

  /**
   * Enables the commands that the run accepts and has not been sent already.
   * @param {RunState} state
   */
  show({ offered = [], pressed = [] }) {
    for (const [command, button] of this.#buttons) {
      button.disabled = !offered.includes(command) || pressed.includes(command);
    }
  }
}
