// Counts the tags of the items that are shown. A click on a tag leaves only the items that have it.

/** @import { Entry } from "./types.js" */
import { element } from "../views/dom.js";
import { formatCount } from "../views/format.js";
import { CountedList } from "./counted-list.js";
import { tagsOf } from "./text.js";

const MOST_LISTED = 100;
const COUNT_DELAY_MS = 100;

export class TagList {
  /** @type {string[]} */
  chosen = [];
  #search = element("input", { type: "search", placeholder: "Find a tag", ariaLabel: "Find a tag" });
  #rows = new CountedList((tag) => this.#toggle(tag));
  #remark = element("p", { className: "graft-muted" });
  root = element(
    "section",
    { className: "graft-tags", ariaLabel: "Tags" },
    element("header", {}, element("h3", { textContent: "Tags" }), this.#search),
    element("div", { className: "graft-scroller" }, this.#rows.root, this.#remark),
  );

  #onChange;
  /** @type {Map<string, string>} The captions that are counted, by the item's id. */
  #counted = new Map();
  /** @type {Map<string, number>} */
  #counts = new Map();

  /** @type {number | undefined} */
  #timer;

  /** @param {() => void} onChange */
  constructor(onChange) {
    this.#onChange = onChange;
    this.#search.oninput = () => this.#draw();
  }

  /**
   * They are counted a moment later, so that the tiles come first.
   * @param {Entry[]} entries
   */
  show(entries) {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.#recount(entries), COUNT_DELAY_MS);
  }

  /**
   * Only the captions that differ from the last time are read, so that an edit costs little in a large dataset.
   * @param {Entry[]} entries
   */
  #recount(entries) {
    const texts = new Map(entries.map(({ id, text = "" }) => [id, text]));
    for (const [id, text] of this.#counted) {
      if (texts.get(id) !== text) this.#count(text, -1);
    }
    for (const [id, text] of texts) {
      if (this.#counted.get(id) !== text) this.#count(text, 1);
    }
    this.#counted = texts;
    this.#draw();
  }

  /**
   * @param {string} text
   * @param {number} by
   */
  #count(text, by) {
    for (const tag of tagsOf(text)) {
      const count = (this.#counts.get(tag) ?? 0) + by;
      if (count > 0) this.#counts.set(tag, count);
      else this.#counts.delete(tag);
    }
  }

  /** @param {string} tag */
  #toggle(tag) {
    this.chosen = this.chosen.includes(tag) ? this.chosen.filter((other) => other !== tag) : [...this.chosen, tag];
    this.#onChange();
  }

  #draw() {
    const search = this.#search.value.trim().toLowerCase();
    const others = [...this.#counts]
      .filter(([tag]) => !this.chosen.includes(tag) && tag.toLowerCase().includes(search))
      .sort(([tagA, countA], [tagB, countB]) => countB - countA || (tagA < tagB ? -1 : 1));
    const names = [...this.chosen, ...others.slice(0, MOST_LISTED).map(([tag]) => tag)];
    const rows = names.map((name) => ({
      name,
      count: this.#counts.get(name) ?? 0,
      isChosen: this.chosen.includes(name),
    }));

    let remark = "";
    if (others.length > MOST_LISTED) remark = `and ${formatCount(others.length - MOST_LISTED)} more`;
    if (rows.length === 0) remark = search ? "No tag matches." : "The parts of captions between commas show here.";
    this.#remark.textContent = remark;
    this.#rows.show(rows);
  }
}
