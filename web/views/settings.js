// A run's settings in words, by group.

/** @import { Setting } from "./types.js" */
import { element, redraw } from "./dom.js";

export class SettingsView {
  root = element("div", { className: "graft-settings" });

  /** @param {Setting[]} settings */
  show(settings) {
    const groups = [...new Set(settings.map(({ group }) => group))];
    redraw(this.root, settings, () => groups.map((group) => groupList(group, settings)));
  }
}

/**
 * @param {string} name
 * @param {Setting[]} settings
 */
function groupList(name, settings) {
  const entries = settings
    .filter(({ group }) => group === name)
    .flatMap(({ label, value }) => [element("dt", { textContent: label }), element("dd", { textContent: value })]);
  return element("div", {}, element("h4", { textContent: name }), element("dl", {}, ...entries));
}
