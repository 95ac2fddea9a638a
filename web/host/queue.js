// Follows ComfyUI's queue. Runs seldom change while it is empty, so an idle server is seldom polled.

import { api } from "./comfyui.js";

export const queue = {
  /** Whether a job is running or waiting. */
  busy: false,
  /** Rises whenever the server reports on its queue, as it also does after a reconnection. */
  version: 0,
  /**
   * The id of the node that is executing. In a subgraph it follows the ids of the nodes around it, as in "4:12".
   * @type {string | null}
   */
  executing: null,
};

/** Keeps `queue` up to date from now on. */
export function watchQueue() {
  api.addEventListener("status", ({ detail }) => {
    const jobs = detail?.exec_info?.queue_remaining ?? 0;
    queue.busy = jobs > 0;
    queue.version += 1;
    if (!queue.busy) queue.executing = null;
  });
  api.addEventListener("executing", ({ detail }) => {
    queue.executing = detail == null ? null : String(detail);
  });
}

/**
 * Calls back whenever a job is queued, starts or ends, whoever queued it.
 * @param {() => void} callback
 * @param {AbortSignal} signal Ends this.
 */
export function onQueueChange(callback, signal) {
  api.addEventListener("status", callback);
  signal.addEventListener("abort", () => api.removeEventListener("status", callback));
}

/** @param {{ id: string | number }} node */
export function isExecuting(node) {
  return queue.executing?.split(":").at(-1) === String(node.id);
}
