// The buttons that send commands to a run while it trains.

/** @import { Command, RunStatus } from "../views/types.js" */
import { button, element } from "../views/dom.js";

/** @type {{ command: Command, label: string }[]} */
const BUTTONS = [
  { command: "save", label: "Save now" },
  { command: "preview", label: "Preview now" },
  { command: "finish", label: "Finish now" },
];

export class CommandButtons {
  root = element("div", { className: "graft-actions", hidden: true });
  /** @type {Map<Command, HTMLButtonElement>} */
  #buttons = new Map();

  /** @param {(command: Command) => void} onPress */
  constructor(onPress) {
    for (const { command, label } of BUTTONS) {
      const created = button(label, () => onPress(command));
      this.#buttons.set(command, created);
      this.root.append(created);
    }
  }

  /**
   * Enables the commands that the run accepts and has not been sent already. If it accepts none, they are hidden.
   * @param {RunStatus} status
   */
  show({ offered, pressed }) {
    this.root.hidden = offered.length === 0;
    for (const [command, created] of this.#buttons) {
      created.disabled = !offered.includes(command) || pressed.includes(command);
    }
  }
}
