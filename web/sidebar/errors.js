// Tells the user when something that they asked for has failed.

import { toast } from "../host/canvas.js";

/**
 * @param {string} summary What did not happen, if the action throws.
 * @param {() => unknown} action
 */
export async function reportingErrors(summary, action) {
  try {
    await action();
  } catch (error) {
    toast("error", summary, error instanceof Error ? error.message : String(error));
  }
}
