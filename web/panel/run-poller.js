// Keeps a copy of one run's state. Only new records are fetched, and only when there may be some.

/** @import { RunQuery } from "../host/routes.js" */
/** @import { RunState } from "../views/types.js" */
import { queue } from "../host/queue.js";
import { fetchRun } from "../host/routes.js";

export const POLL_INTERVAL_MS = 1000;
/** With the queue empty, only another process or another window can change a run. */
const IDLE_INTERVAL_MS = 5000;

export class RunPoller {
  /**
   * Null if there is no such run.
   * @type {RunState | null}
   */
  state = null;
  /** Whether any run is training on the server. */
  anyOpen = false;
  /** Whether the latest request failed. */
  isOffline = false;
  /** The server's mark for how many of the records we have. */
  #cursor = "";
  /** The query and the queue's version at the latest request, as JSON. */
  #fetchedKey = "";
  #fetchedAt = 0;
  #isFetching = false;

  /**
   * Brings `state` up to date. Returns false if there was no need to ask the server.
   * @param {RunQuery} query
   */
  async poll(query) {
    if (this.#isFetching || document.hidden) return false;

    const key = JSON.stringify([query, queue.version]);
    const isDue = performance.now() - this.#fetchedAt > IDLE_INTERVAL_MS;
    const mayHaveChanged = key !== this.#fetchedKey || queue.busy || this.state?.state === "training" || isDue;
    if (!mayHaveChanged) return false;

    this.#isFetching = true;
    this.#fetchedKey = key;
    try {
      await this.#fetchUpdate(query);
      this.isOffline = false;
    } catch {
      this.isOffline = true;
    } finally {
      this.#fetchedAt = performance.now();
      this.#isFetching = false;
    }
    return true;
  }

  /** Makes the next poll ask the server. */
  expire() {
    this.#fetchedKey = "";
  }

  /** @param {RunQuery} query */
  async #fetchUpdate(query) {
    let update = await fetchRun(query, this.#cursor);
    // A query may now stand for another run, whose metrics begin alike.
    if (!update.fresh && update.run !== this.state?.run) update = await fetchRun(query, "");
    this.#cursor = update.cursor ?? "";
    this.anyOpen = update.any_open;

    if (update.run === null) {
      this.state = null;
      return;
    }
    const earlier = update.fresh ? [] : (this.state?.records ?? []);
    // The same array tells the views that there is nothing to draw again.
    const records = update.records.length > 0 ? earlier.concat(update.records) : earlier;
    this.state = { ...update, records };
  }
}
