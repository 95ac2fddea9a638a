// Shows the item at the cursor in place of the grid.

/** @import { Commands } from "./keys.js" */
/** @import { Finding, Highlights } from "./labels.js" */
/** @import { Selection } from "./selection.js" */
/** @import { Store } from "./store.js" */
/** @import { Details, Entry } from "./types.js" */
import { explain } from "../host/requests.js";
import { button, element, iconButton, redraw } from "../views/dom.js";
import { formatProgress } from "../views/format.js";
import { CaptionEditor } from "./caption-editor.js";
import { itemFacts } from "./item-facts.js";
import { ItemLosses } from "./item-losses.js";
import { badges } from "./labels.js";
import { MarkButtons } from "./marks.js";
import { Stage } from "./stage.js";

export class ItemView {
  #name = element("h3");
  #badges = element("div", { className: "graft-item-badges" });
  #counter = element("span", { className: "graft-muted" });
  #fault = element("p", { className: "graft-item-fault", hidden: true });
  #facts = element("div", { className: "graft-item-facts" });
  #losses = new ItemLosses();
  #body = element("div", { className: "graft-item-body" });
  root = element("section", { className: "graft-item-view", ariaLabel: "Item", tabIndex: -1, hidden: true });

  #store;
  #selection;
  #onClose;
  #editor;
  #marks;
  /** @type {Entry[]} */
  #entriesAtOpening = [];
  /** @type {{ id: string, stage: Stage, details?: Details, askedFor?: string } | undefined} */
  #shown;
  /** @type {Map<string, Finding[]>} */
  #findings = new Map();
  /** @type {Highlights} */
  #highlights = { trigger: null };
  /** @type {string | null} */
  #run = null;

  /**
   * @param {Store} store
   * @param {Selection} selection
   * @param {() => void} onClose
   */
  constructor(store, selection, onClose) {
    this.#store = store;
    this.#selection = selection;
    this.#onClose = onClose;
    this.#marks = new MarkButtons(store);
    this.#editor = new CaptionEditor(store, { onMove: (by) => this.#turn(by), onEnd: () => this.#endEditing() });
    this.#editor.box.addEventListener("focus", () => this.#beginEditing());

    const header = element(
      "div",
      { className: "graft-gallery-bar" },
      button("Back", () => this.close(), { icon: "arrow-left" }),
      this.#name,
      this.#badges,
      element("span", { className: "graft-spacer" }),
      iconButton("chevron-left", "Previous item", () => this.#turn(-1)),
      this.#counter,
      iconButton("chevron-right", "Next item", () => this.#turn(1)),
      element("span", { className: "graft-divider" }),
      ...this.#marks.buttons,
    );
    const caption = element("section", {}, element("h4", { textContent: "Caption" }), this.#editor.box);
    const side = [this.#fault, caption, this.#facts, this.#losses.root];
    this.#body.append(element("div", { className: "graft-item-side" }, ...side));
    this.root.append(header, this.#body);
  }

  get isOpen() {
    return !this.root.hidden;
  }

  /** What it turns through. An edit that takes an item out of the filter leaves it here, unless that removes it. */
  get entries() {
    return this.#entriesAtOpening.flatMap(({ id, removed }) => {
      const entry = this.#store.entries.get(id);
      return entry && Boolean(entry.removed) === Boolean(removed) ? [entry] : [];
    });
  }

  /** @returns {Commands} */
  get commands() {
    const previous = () => this.#turn(-1);
    const next = () => this.#turn(1);
    const edit = () => this.#editor.box.focus();
    return {
      Enter: edit,
      Space: () => this.close(),
      ArrowLeft: previous,
      PageUp: previous,
      ArrowRight: next,
      PageDown: next,
    };
  }

  open() {
    const { current } = this.#selection;
    if (!current) return;
    this.#entriesAtOpening = this.#selection.shown;
    this.root.hidden = false;
    this.#selection.only(current.id);
    this.focus();
  }

  close() {
    if (!this.isOpen) return;
    this.root.hidden = true;
    this.#editor.save();
    this.#shown?.stage.remove();
    this.#shown = undefined;
    this.#losses.show(null);
    this.#onClose();
  }

  focus() {
    this.root.focus();
  }

  /**
   * @param {Map<string, Finding[]>} findings
   * @param {Highlights} highlights
   * @param {string | null} run The one whose losses are shown.
   */
  update(findings, highlights, run) {
    this.#run = run;
    this.#findings = findings;
    this.#highlights = highlights;
  }

  draw() {
    if (!this.isOpen) return;
    const { current: entry, position, shown } = this.#selection;
    if (!entry) return this.close();

    if (this.#shown?.id !== entry.id) {
      const earlier = this.#shown;
      this.#shown = { id: entry.id, stage: new Stage(this.#store, entry) };
      earlier?.stage.remove();
    }
    if (this.#shown.askedFor !== this.#detailsKey) this.#fetchDetails(entry);

    const findings = this.#findings.get(entry.id) ?? [];
    this.#name.textContent = entry.name;
    this.#counter.textContent = formatProgress(position + 1, shown.length);
    this.#marks.show([entry]);
    redraw(this.#badges, [entry, findings], () => badges(entry, findings));
    if (!this.#editor.entry) this.#editor.show(entry);

    const { stage, details } = this.#shown;
    this.#facts.hidden = !details;
    this.#losses.show(details?.losses ?? null);
    if (!details) return;
    stage.show(entry, details);
    if (!stage.root.isConnected) this.#body.prepend(stage.root);
    const content = [entry, details, findings];
    redraw(this.#facts, content, () => itemFacts(this.#store, entry, details, findings, this.#highlights));
  }

  /** Changes whenever the details may have. */
  get #detailsKey() {
    return `${this.#store.revision} ${this.#run}`;
  }

  /** @param {Entry} entry */
  async #fetchDetails(entry) {
    const shown = this.#shown;
    if (!shown) return;
    const key = this.#detailsKey;
    shown.askedFor = key;
    const reply = await this.#store.routes.fetchDetails(entry).catch(explain);
    if (shown !== this.#shown || shown.askedFor !== key) return;

    if (typeof reply !== "string") shown.details = reply;
    this.#fault.textContent = typeof reply === "string" ? reply : reply.fault;
    this.#fault.hidden = !this.#fault.textContent;
    this.draw();
  }

  /** @param {number} by */
  #turn(by) {
    const { shown, position } = this.#selection;
    const next = shown[position + by];
    const wasEditing = Boolean(this.#editor.entry);
    if (next) this.#selection.only(next.id);
    this.#editor.save();
    if (next && wasEditing) this.#beginEditing();
    else if (wasEditing) this.focus();
  }

  #beginEditing() {
    const { current } = this.#selection;
    if (current && !this.#editor.entry) this.#editor.begin(current);
  }

  #endEditing() {
    if (document.activeElement === this.#editor.box) this.focus();
    this.draw();
  }
}
