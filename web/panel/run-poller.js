// Keeps a copy of one run's state. Only new records are fetched, and only when there may be some.

/** @import { RunQuery } from "../host/routes.js" */
/** @import { RunState } from "../views/types.js" */
import { queue } from "../host/queue.js";
import { fetchRun } from "../host/routes.js";

export class RunPoller {
  /** @type {RunState} */
  state = { run: null, records: [] };
  /** The server's mark for how many of the records we have. */
  #cursor = "";
  /** The query and the queue's version at the latest successful request, as JSON. */
  #fetchedKey = "";
  #isFetching = false;

  /**
   * Brings `state` up to date. Returns false if there was no need to ask the server.
   * @param {RunQuery} query
   */
  async poll(query) {
    if (this.#isFetching || document.hidden) return false;

    const key = JSON.stringify([query, queue.version]);
    const isTraining = Boolean(this.state.offered?.length);
    const mayHaveChanged = key !== this.#fetchedKey || queue.busy || isTraining;
    if (!mayHaveChanged) return false;

    this.#isFetching = true;
    try {
      await this.#fetchUpdate(query);
      this.#fetchedKey = key;
    } catch {
      // The server is down, so the run takes no commands. The queue's version rises when it is back.
      this.state.offered = [];
    } finally {
      this.#isFetching = false;
    }
    return true;
  }

  /** @param {RunQuery} query */
  async #fetchUpdate(query) {
    const update = await fetchRun(query, this.#cursor);
    const records = update.fresh ? update.records : this.state.records.concat(update.records);
    this.state = { ...update, records };
    this.#cursor = update.cursor ?? "";
  }
}
