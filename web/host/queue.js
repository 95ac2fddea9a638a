// Follows ComfyUI's queue. A run can only change when the queue does, so an idle server need not be polled.

import { api } from "./comfyui.js";

export const queue = {
  /** Whether a job is running or waiting. */
  busy: false,
  /** Rises whenever the server reports on its queue, as it also does after a reconnection. */
  version: 0,
};

/** Keeps `queue` up to date from now on. */
export function watchQueue() {
  api.addEventListener("status", ({ detail }) => {
    const jobs = detail?.exec_info?.queue_remaining ?? 0;
    queue.busy = jobs > 0;
    queue.version += 1;
  });
}
