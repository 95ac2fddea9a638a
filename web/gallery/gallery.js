// The dataset gallery: an overlay over the editor that shows each item as it will be trained.

/** @import { Commands } from "./keys.js" */
/** @import { Reason } from "./placeholder.js" */
import { acceptDrops, chooseFiles } from "../datasets/upload.js";
import { toast } from "../host/canvas.js";
import { DatasetRoutes } from "../host/dataset-routes.js";
import { onQueueChange } from "../host/queue.js";
import { suspendShortcuts } from "../host/shortcuts.js";
import { openDialog } from "../views/dialog.js";
import { element } from "../views/dom.js";
import { CheckPoller } from "./checks.js";
import { draftsOf } from "./drafts.js";
import { Drawer } from "./drawer.js";
import { FilterList } from "./filter-list.js";
import { ALL, entriesOf, filtersOf, findingsOf, NOT_SAVED, narrowed } from "./filters.js";
import { Grid } from "./grid.js";
import { ItemView } from "./item-view.js";
import { isForControl, isTyping, runKey } from "./keys.js";
import { setRemoved, toggleHeldOut } from "./marks.js";
import { Notices } from "./notices.js";
import { Placeholder } from "./placeholder.js";
import { ReplaceBar } from "./replace-bar.js";
import { Selection } from "./selection.js";
import { SelectionBar } from "./selection-bar.js";
import { Store } from "./store.js";
import { TagList } from "./tag-list.js";
import { literalPattern } from "./text.js";
import { Toolbar } from "./toolbar.js";

/**
 * @param {{ folder: string, options?: Record<string, unknown> }} dataset Load Dataset's widgets.
 * @returns {HTMLDialogElement}
 */
export function openGallery({ folder, options = {} }) {
  return new GalleryView(folder, options).dialog;
}

class GalleryView {
  dialog;
  #lifetime = new AbortController();
  #selection = new Selection(() => this.#drawSelection());
  #filters = new FilterList(() => this.#refilter());
  #tags = new TagList(() => this.#refilter());
  #trigger;
  #store;
  /** @type {CheckPoller} */
  #checks;
  #toolbar;
  #notices;
  #replaceBar;
  #grid;
  #placeholder;
  #selectionBar;
  #itemView;
  #drawer;

  /**
   * @param {string} folder
   * @param {Record<string, unknown>} options
   */
  constructor(folder, options) {
    const trigger = String(options.trigger ?? "").trim();
    this.#trigger = trigger ? literalPattern(trigger, { wholeWord: true }) : null;

    const routes = new DatasetRoutes(folder, options);
    const store = new Store(routes, draftsOf(folder), {
      onChange: () => this.#draw(),
      onProblems: (summary, details) => this.#tell(summary, details),
    });
    const refresh = () => store.refresh();
    const addFiles = () => chooseFiles(folder, refresh);

    this.#store = store;
    this.#checks = new CheckPoller(routes, this.#lifetime.signal, {
      onProgress: () => this.#filters.showProgress(this.#checks),
      onFindings: () => this.#draw(),
    });
    this.#toolbar = new Toolbar(store, {
      search: () => this.#refilter(),
      zoom: (width) => this.#grid.viewport.zoom(width),
      replace: () => this.#openReplaceBar(),
      history: () => this.#drawer.toggle("History"),
      addFiles,
    });
    this.#notices = new Notices(store, () => this.#showOnly(NOT_SAVED));
    this.#replaceBar = new ReplaceBar(store, this.#selection, () => this.#draw());
    this.#grid = new Grid(store, this.#selection, () => this.#itemView.open());
    this.#placeholder = new Placeholder({ addFiles, showAll: () => this.#showOnly(ALL) });
    this.#selectionBar = new SelectionBar(store, this.#selection, options.caption_lines);
    this.#itemView = new ItemView(store, this.#selection, () => this.#returnToGrid());
    this.#drawer = new Drawer(store);

    this.dialog = this.#open(folder);
    acceptDrops(this.dialog, () => folder, refresh);
    this.#listen();
    this.#draw();
    this.#grid.focus();
    refresh();
  }

  /** @param {string} title */
  #open(title) {
    const side = [this.#filters.root, this.#drawer.reportLinks.root, this.#tags.root];
    const items = element(
      "div",
      { className: "graft-gallery-items" },
      this.#grid.viewport.root,
      this.#placeholder.root,
    );
    const browser = element(
      "div",
      { className: "graft-gallery-browser" },
      element("div", { className: "graft-gallery-side" }, ...side),
      element("div", { className: "graft-gallery-main" }, this.#replaceBar.root, items, this.#selectionBar.root),
    );
    const pages = element("div", { className: "graft-gallery-pages" }, browser, this.#itemView.root);
    const body = element("div", { className: "graft-gallery-body" }, pages, this.#drawer.root);

    const dialog = openDialog({ title, content: [this.#notices.root, body] });
    dialog.classList.add("graft-gallery");
    dialog.querySelector("h2")?.after(this.#toolbar.root);
    return dialog;
  }

  #listen() {
    const { signal } = this.#lifetime;
    suspendShortcuts(signal);
    onQueueChange(() => this.#store.refresh(), signal);
    window.addEventListener("focus", () => this.#store.refresh(), { signal });

    // The body gets the keys once a focused button has been hidden or redrawn.
    for (const target of [this.dialog, document.body]) {
      target.addEventListener("keydown", (event) => this.#onKey(event), { signal });
    }
    this.dialog.addEventListener("close", () => {
      this.#grid.saveCaption();
      this.#itemView.close();
      this.#lifetime.abort();
    });
  }

  /** @param {KeyboardEvent} event */
  #onKey(event) {
    const anywhere = { "Ctrl+F": () => this.#focusSearch(), "Ctrl+H": () => this.#openReplaceBar() };
    const page = this.#itemView.isOpen ? this.#itemView : this.#grid;
    if (isTyping(event)) runKey(event, { ...anywhere, Escape: () => page.focus() });
    else if (!isForControl(event)) runKey(event, { ...anywhere, ...this.#commands(), ...page.commands });
  }

  /** @returns {Commands} */
  #commands() {
    const { entries, current } = this.#selection;
    const targets = entries.length === 0 && current ? [current] : entries;
    const remove = () => setRemoved(this.#store, targets, true);
    const redo = () => this.#store.travel("redo");
    return {
      Delete: remove,
      Backspace: remove,
      H: () => toggleHeldOut(this.#store, targets),
      "Ctrl+Z": () => this.#store.travel("undo"),
      "Ctrl+Shift+Z": redo,
      "Ctrl+Y": redo,
      Escape: () => this.#stepBack(),
    };
  }

  #stepBack() {
    if (this.#itemView.isOpen) this.#itemView.close();
    else if (this.#selection.ids.size > 0) this.#selection.clear();
    else this.dialog.close();
  }

  #focusSearch() {
    this.#itemView.close();
    this.#toolbar.search.focus();
  }

  #openReplaceBar() {
    this.#itemView.close();
    this.#replaceBar.open();
  }

  #returnToGrid() {
    this.#draw();
    this.#grid.viewport.reveal(this.#selection.cursor);
    if (document.activeElement !== this.#toolbar.search) this.#grid.focus();
  }

  /** @param {string} filter */
  #showOnly(filter) {
    this.#toolbar.search.value = "";
    this.#tags.chosen = [];
    this.#filters.choose(filter);
  }

  #refilter() {
    this.#itemView.close();
    this.#selection.cursor = undefined;
    this.#grid.viewport.root.scrollTop = 0;
    this.#draw();
  }

  /**
   * @param {string} summary
   * @param {string[]} details
   */
  #tell(summary, details) {
    if (this.dialog.open) this.#notices.showProblem(summary, details);
    else toast("error", summary, `${details.join("\n")}\nAny caption that you typed is kept in the gallery.`);
  }

  #draw() {
    if (!this.dialog.open) return;
    const checks = this.#checks.latest;
    const filters = filtersOf(this.#store, checks);
    const findings = findingsOf(filters, checks);
    const sections = narrowed(filters.get(this.#filters.chosen) ?? [], this.#toolbar.pattern, this.#tags.chosen);
    const shown = entriesOf(sections);

    this.#selection.keepWithin(this.#itemView.isOpen ? this.#itemView.entries : shown);
    this.#toolbar.show();
    this.#notices.show(this.#store.readFailure, entriesOf(filters.get(NOT_SAVED)));
    this.#filters.show(filters);
    this.#tags.show(shown);
    this.#drawer.show();
    this.#placeholder.show(this.#placeholderReason());
    const found = this.#replaceBar.pattern ?? this.#toolbar.pattern;
    this.#grid.show(sections, findings, { trigger: this.#trigger, found });
    this.#itemView.update(findings, { trigger: this.#trigger }, checks.run);
    this.#drawSelection();
    this.#checks.follow(this.#store.revision);
  }

  #drawSelection() {
    this.dialog.classList.toggle("item-open", this.#itemView.isOpen);
    this.#selectionBar.show();
    this.#replaceBar.show();
    this.#grid.viewport.draw();
    this.#itemView.draw();
  }

  /** @returns {Reason} */
  #placeholderReason() {
    if (!this.#store.revision) return this.#store.readFailure ? "none" : "loading";
    if (this.#store.entries.size === 0) return "empty";
    return this.#selection.shown.length === 0 ? "filtered" : "none";
  }
}
