// One item in the grid.

/** @import { Finding, Highlights } from "./labels.js" */
/** @import { Entry } from "./types.js" */
import { element, icon, redraw } from "../views/dom.js";
import { badge, badges, highlighted } from "./labels.js";

let tilesMade = 0;

export class Tile {
  #picture = element("img", { alt: "", decoding: "async", draggable: false });
  #badges = element("div", { className: "graft-item-badges" });
  #name = element("div", { className: "graft-item-name" });
  #caption = element("div", { className: "graft-item-caption", dir: "auto" });
  #frame = element(
    "div",
    { className: "graft-item-picture" },
    this.#picture,
    element("span", { className: "graft-item-check", title: "Select" }, icon("check")),
    element("span", { className: "graft-item-open", title: "Open (Space)" }, icon("window-maximize")),
    this.#badges,
  );
  root = element("div", { className: "graft-item", role: "option" }, this.#frame, this.#name, this.#caption);
  #url = "";

  /** @param {string} id The item's. */
  constructor(id) {
    tilesMade += 1;
    this.root.id = `graft-item-${tilesMade}`;
    this.root.dataset.item = id;
    this.#picture.onload = () => {
      this.#frame.dataset.state = "loaded";
    };
    this.#picture.onerror = () => {
      this.#frame.dataset.state = "failed";
    };
  }

  /**
   * @param {Entry} entry
   * @param {{ findings: Finding[], highlights: Highlights, unsaved: string | undefined }} context
   */
  show(entry, { findings, highlights, unsaved }) {
    this.root.ariaLabel = entry.name;
    this.#name.title = entry.name;
    redraw(this.#name, entry.name, () => [entry.name.slice(entry.name.lastIndexOf("/") + 1)]);

    const warnings = unsaved === undefined ? [] : ["Not saved"];
    redraw(this.#badges, [entry, findings, warnings], () => [
      ...warnings.map((warning) => badge(warning, "danger")),
      ...badges(entry, findings),
    ]);
    const content = [entry.text, entry.trained, unsaved, String(highlights.found)];
    redraw(this.#caption, content, () => captionOf(entry, highlights, unsaved));
  }

  /** @param {string} url */
  load(url) {
    if (url === this.#url) return;
    this.#url = url;
    this.#picture.src = url;
  }

  /** Ends the request for its picture. */
  cancel() {
    this.#picture.removeAttribute("src");
  }
}

/**
 * @param {Entry} entry
 * @param {Highlights} highlights
 * @param {string | undefined} unsaved
 */
function captionOf({ text = "", trained = text }, highlights, unsaved) {
  if (unsaved !== undefined) {
    const draft = element("div", { className: "graft-item-draft", textContent: unsaved, title: unsaved });
    return [draft, Object.assign(remark(`On disk: ${text || "no caption"}`), { title: text })];
  }
  const caption = highlighted(trained, highlights);
  return text.trim() ? caption : [...caption, trained ? " " : "", remark("Add a caption…")];
}

/** @param {string} text */
function remark(text) {
  return element("span", { className: "graft-muted", textContent: text });
}
