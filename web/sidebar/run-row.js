// One run in the sidebar's list.

/** @import { RunSummary } from "../views/types.js" */
import { fileUrl } from "../host/routes.js";
import { element, icon, redraw } from "../views/dom.js";
import { formatAge, formatAmount, formatBytes, formatProgress } from "../views/format.js";
import { stateBadge } from "../views/status.js";
import { thumbnail } from "./thumbnail.js";

export class RunRow {
  #picture = element("span", { className: "graft-thumbnail" });
  #text = element("span", { className: "graft-row-text" });
  checkbox = element("input", { type: "checkbox", title: "Select, to compare" });
  root;

  /**
   * @param {string} run
   * @param {() => void} onOpen
   * @param {() => void} onSelect
   */
  constructor(run, onOpen, onSelect) {
    this.checkbox.ariaLabel = `Compare ${run}`;
    this.checkbox.onchange = onSelect;
    const opener = element("button", { type: "button", title: run, onclick: onOpen }, this.#picture, this.#text);
    this.root = element("li", { className: "graft-row" }, opener, this.checkbox);
  }

  /** @param {RunSummary} summary */
  show(summary) {
    const age = summary.updated ? formatAge(summary.updated) : "";
    redraw(this.#picture, summary.thumbnail, () => [picture(summary)]);
    redraw(this.#text, [summary, age], () => lines(summary, age));
  }
}

/** @param {RunSummary} summary */
function picture({ run, thumbnail: file, updated }) {
  return thumbnail(file ? fileUrl("thumbnail", { run, file, time: String(updated) }) : "", "chart-line");
}

/**
 * @param {RunSummary} summary
 * @param {string} age
 */
function lines({ run, state, model, size, step, steps, parent }, age) {
  const progress = step >= steps ? formatAmount(step, "step") : formatProgress(step, steps);
  const name = element("b", { textContent: run });
  if (parent) name.prepend(Object.assign(icon("share-alt"), { title: `A branch of ${parent}` }));
  const facts = [model, formatBytes(size), age].filter(Boolean).join(" · ");
  return [
    name,
    element("span", {}, stateBadge(state), state === "damaged" ? "" : ` ${progress}`),
    element("span", { className: "graft-muted", textContent: facts }),
  ];
}
