// Follows the health checks, which the server runs for as long as somebody asks for them.

/** @import { DatasetRoutes } from "../host/dataset-routes.js" */
/** @import { Checks } from "./types.js" */
import { explain } from "../host/requests.js";

const POLL_INTERVAL_MS = 1000;

export class CheckPoller {
  /** @type {Checks} */
  latest = { is_finished: false, done: 0, total: 0, findings: {}, twins: [], run: null, least_typical: [] };
  /** Why the last request failed, or empty. */
  failure = "";

  #routes;
  #signal;
  #listener;
  #wantedRevision = "";
  #checkedRevision = "";
  #isPolling = false;

  /**
   * @param {DatasetRoutes} routes
   * @param {AbortSignal} signal Stops it.
   * @param {{ onProgress: () => void, onFindings: () => void }} listener
   */
  constructor(routes, signal, listener) {
    this.#routes = routes;
    this.#signal = signal;
    this.#listener = listener;
  }

  /**
   * Asks until the checks of this revision of the dataset are finished.
   * @param {string} revision
   */
  async follow(revision) {
    this.#wantedRevision = revision;
    if (this.#isPolling) return;
    this.#isPolling = true;
    while (this.#checkedRevision !== this.#wantedRevision && !this.#signal.aborted) {
      if (!document.hidden) await this.#poll();
      await new Promise((resolve) => setTimeout(resolve, POLL_INTERVAL_MS));
    }
    this.#isPolling = false;
  }

  async #poll() {
    const revision = this.#wantedRevision;
    const earlier = this.#findingsAsText();
    try {
      this.latest = await this.#routes.fetchChecks();
      this.failure = "";
      if (this.latest.is_finished) this.#checkedRevision = revision;
    } catch (error) {
      this.failure = explain(error);
    }
    this.#listener.onProgress();
    if (this.#findingsAsText() !== earlier) this.#listener.onFindings();
  }

  #findingsAsText() {
    const { findings, twins, run, least_typical } = this.latest;
    return JSON.stringify([findings, twins, run, least_typical]);
  }
}
