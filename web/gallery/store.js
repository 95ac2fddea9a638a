// The browser's copy of a dataset. An edit shows at once, and the server's reply then takes its place.

/** @import { DatasetRoutes } from "../host/dataset-routes.js" */
/** @import { Drafts } from "./drafts.js" */
/** @import { CaptionEdits, Changed, Entry, Gallery, History, Marks } from "./types.js" */
import { explain } from "../host/requests.js";
import { addedPrefix } from "./text.js";

/** @typedef {Map<string, Partial<Entry>>} Patch What an edit is expected to change, by the item's id. */

export class Store {
  /** @type {Map<string, Entry>} As they are shown: with the edits that are still on their way. */
  entries = new Map();
  /** @type {History} */
  history = { steps: [], undo: null, redo: null };
  /** @type {Pick<Gallery, "skipped" | "warnings" | "notes">} */
  report = { skipped: [], warnings: [], notes: [] };
  /** Empty until the dataset has been read. */
  revision = "";
  /** Why it could not be read the last time, or empty. */
  readFailure = "";
  /** Such as "Undone: Remove 3 items", until the next change. */
  lastTravel = "";
  /** @type {string | undefined} The id of the item whose first unsaved text is being typed. */
  typingIn;
  routes;
  drafts;

  #listener;
  /** @type {Map<string, Entry>} */
  #confirmed = new Map();
  /** @type {Set<Patch>} The oldest first. */
  #pending = new Set();
  /** Requests are sent one at a time, so that the server takes them in the order in which they were made. */
  #lastRequest = Promise.resolve();
  #isRefreshWaiting = false;

  /**
   * @param {DatasetRoutes} routes
   * @param {Drafts} drafts
   * @param {{ onChange: () => void, onProblems: (summary: string, details: string[]) => void }} listener
   */
  constructor(routes, drafts, listener) {
    this.routes = routes;
    this.drafts = drafts;
    this.#listener = listener;
  }

  get isSaving() {
    return this.#pending.size > 0;
  }

  /**
   * What was typed for an item, if that is not saved, and is neither being saved nor still being typed.
   * @param {Entry} entry
   */
  unsavedText(entry) {
    if (entry.id === this.typingIn) return undefined;
    const draft = this.drafts.get(entry.id);
    return draft === (entry.text ?? "") ? undefined : draft;
  }

  /** Takes in what has changed outside the gallery. */
  refresh() {
    if (this.#isRefreshWaiting) return;
    this.#isRefreshWaiting = true;
    this.#enqueue(async () => {
      this.#isRefreshWaiting = false;
      this.readFailure = await this.#load().then(() => "", explain);
    });
  }

  /**
   * Saves a caption that was typed. It stays a draft until the server has taken it.
   * @param {Entry} entry As it was when the user began to type.
   * @param {string} text
   */
  saveTyped(entry, text) {
    const { id, name } = entry;
    this.drafts.set(id, text);
    const edits = { label: `Edit the caption of ${name}`, edits: [{ id, was: entry.text ?? "", text }] };
    this.#change(this.#captionPatch(edits), async () => {
      const changed = await this.routes.sendCaptions(edits);
      if (changed.refused.length === 0 && this.drafts.get(id) === text) this.drafts.set(id, undefined);
      return changed;
    });
  }

  /** @param {Entry[]} entries */
  discardDrafts(entries) {
    for (const { id } of entries) this.drafts.set(id, undefined);
    this.#publish();
  }

  /** @param {CaptionEdits} edits */
  editCaptions(edits) {
    this.#change(this.#captionPatch(edits), () => this.routes.sendCaptions(edits));
  }

  /**
   * @param {string} label
   * @param {Entry[]} entries
   * @param {Marks} marks
   */
  mark(label, entries, marks) {
    const ids = entries.map(({ id }) => id);
    const patch = new Map(ids.map((id) => [id, marks]));
    this.#change(patch, () => this.routes.sendMarks({ label, ids, marks }));
  }

  /**
   * @param {"undo" | "redo"} direction
   * @param {string} [step] Without it, the step that is next once all earlier edits have arrived.
   */
  travel(direction, step) {
    this.#change(new Map(), async () => {
      const chosen = this.history.steps.find(({ id }) => id === (step ?? this.history[direction]));
      if (!chosen) return null;
      const changed = await this.routes.sendStep(direction, chosen.id);
      if (changed.refused.length === 0)
        this.lastTravel = `${direction === "undo" ? "Undone" : "Redone"}: ${chosen.label}`;
      return changed;
    });
  }

  /**
   * @param {CaptionEdits} edits
   * @returns {Patch}
   */
  #captionPatch({ edits }) {
    const patch = new Map();
    for (const { id, text } of edits) {
      const entry = this.entries.get(id);
      if (entry) patch.set(id, { text, trained: addedPrefix(entry) + text });
    }
    return patch;
  }

  /**
   * @param {Patch} patch
   * @param {() => Promise<Changed | null>} send
   */
  #change(patch, send) {
    this.#pending.add(patch);
    this.#publish();
    this.#enqueue(async () => {
      this.lastTravel = "";
      try {
        const changed = await send();
        if (changed) this.#accept(changed);
      } catch (error) {
        this.#listener.onProblems("The change was not saved.", [explain(error)]);
      }
      this.#pending.delete(patch);
    });
  }

  /** @param {Changed} changed */
  #accept({ previous, revision, items, refused, history }) {
    for (const entry of items) this.#confirmed.set(entry.id, entry);
    this.history = history;
    if (refused.length > 0) this.#listener.onProblems("Not everything was changed.", refused);
    if (previous === this.revision) this.revision = revision;
    else this.refresh();
  }

  async #load() {
    const gallery = await this.routes.fetchGallery(this.revision);
    if (gallery === null) return;
    const { revision, items, history, ...report } = gallery;
    this.#confirmed = new Map(items.map((entry) => [entry.id, entry]));
    this.revision = revision;
    this.history = history;
    this.report = report;
  }

  /** @param {() => Promise<void>} request It must not throw. */
  #enqueue(request) {
    this.#lastRequest = this.#lastRequest.then(request);
    this.#lastRequest.then(() => this.#publish());
  }

  #publish() {
    this.drafts.forgetSaved((id) => this.#confirmed.get(id)?.text);
    this.entries = new Map(this.#confirmed);
    for (const patch of this.#pending) {
      for (const [id, fields] of patch) {
        const entry = this.entries.get(id);
        if (entry) this.entries.set(id, { ...entry, ...fields });
      }
    }
    this.#listener.onChange();
  }
}
