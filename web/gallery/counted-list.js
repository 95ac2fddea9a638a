// A list of buttons that each have a name and a count, as the filters and the tags do.

import { element, icon, redraw } from "../views/dom.js";
import { formatCount } from "../views/format.js";
import { arrange } from "./arrange.js";

/** @typedef {{ name: string, count: number, isChosen?: boolean, iconName?: string }} Counted */

export class CountedList {
  root = element("div");
  /** @type {Map<string, HTMLButtonElement>} Kept from one drawing to the next, which is quick and keeps the focus. */
  #buttons = new Map();
  #onClick;

  /** @param {(name: string) => void} onClick */
  constructor(onClick) {
    this.#onClick = onClick;
  }

  /** @param {Counted[]} rows */
  show(rows) {
    this.#buttons = new Map(rows.map((row) => [row.name, this.#buttonOf(row)]));
    arrange(this.root, [...this.#buttons.values()]);
  }

  /** @param {Counted} row */
  #buttonOf({ name, count, isChosen = false, iconName }) {
    const properties = { className: "graft-counted", title: name, onclick: () => this.#onClick(name) };
    const button = this.#buttons.get(name) ?? element("button", { type: "button", ...properties });
    button.ariaPressed = String(isChosen);
    redraw(button, count, () => [
      ...(iconName ? [icon(iconName)] : []),
      element("span", { textContent: name }),
      element("small", { textContent: formatCount(count) }),
    ]);
    return button;
  }
}
