// Calls the routes under /graft/dataset. They are defined in the Python's nodes/routes/gallery.py.

/** @import { CaptionEdits, Changed, Checks, DatasetQuery, Details } from "../gallery/types.js" */
/** @import { Entry, Gallery, MarkEdits, Part } from "../gallery/types.js" */
import { get, post, routeUrl } from "./requests.js";

export class DatasetRoutes {
  /** @type {DatasetQuery} */
  #query;

  /**
   * @param {string} folder
   * @param {Record<string, unknown>} options Load Dataset's other widgets.
   */
  constructor(folder, options) {
    this.#query = { folder, options: JSON.stringify(options) };
  }

  /**
   * @param {string} known The revision that the caller has, or empty.
   * @returns {Promise<Gallery | null>} Null if that is still the current one.
   */
  fetchGallery(known) {
    return get("dataset", { ...this.#query, known });
  }

  /** @returns {Promise<Checks>} */
  fetchChecks() {
    return get("dataset/checks", { ...this.#query });
  }

  /**
   * @param {Entry} entry
   * @returns {Promise<Details>}
   */
  fetchDetails(entry) {
    return get("dataset/item", { ...this.#query, item: entry.id });
  }

  /**
   * @param {Entry} entry
   * @param {Part} part
   * @param {{ time?: string, index?: string }} [which]
   */
  pictureUrl(entry, part, which = {}) {
    return routeUrl("dataset/picture", { ...this.#query, item: entry.id, v: entry.version, part, ...which });
  }

  /** @param {Entry} entry */
  mediaUrl(entry) {
    return routeUrl("dataset/media", { ...this.#query, item: entry.id });
  }

  /** @param {CaptionEdits} edits */
  sendCaptions(edits) {
    return this.#change("captions", edits);
  }

  /** @param {MarkEdits} edits */
  sendMarks(edits) {
    return this.#change("marks", edits);
  }

  /**
   * @param {"undo" | "redo"} direction
   * @param {string} step
   */
  sendStep(direction, step) {
    return this.#change(direction, { step });
  }

  /**
   * @param {string} path
   * @param {object} body
   * @returns {Promise<Changed>}
   */
  async #change(path, body) {
    const response = await post(`dataset/${path}`, { ...this.#query }, body);
    return response.json();
  }
}
