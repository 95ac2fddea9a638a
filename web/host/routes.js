// Calls the HTTP routes that Graft adds to ComfyUI's server. They are defined in the Python's nodes/ folder.

/** @import { Command, RunState } from "../views/types.js" */
import { api } from "./comfyui.js";

/**
 * Asks for the latest run under a name, or for the latest run of the node with an id.
 * A node with two experts also says which of its two runs: "high noise", "low noise" or "latest".
 * @typedef {({ name: string } | { node: string }) & { expert?: string }} RunQuery
 */

/**
 * A run's state. Unless `fresh` is true, `records` holds only those after the cursor that was sent.
 * @typedef {RunState & { fresh: boolean, cursor?: string }} RunUpdate
 */

/**
 * @param {RunQuery} query
 * @param {string} cursor From the previous update, or empty.
 * @returns {Promise<RunUpdate>}
 */
export async function fetchRun(query, cursor) {
  const response = await api.fetchApi(route("run", { ...query, cursor }));
  return response.json();
}

/**
 * The run carries the command out after its current step.
 * @param {string} run
 * @param {Command} command
 */
export async function sendCommand(run, command) {
  await api.fetchApi(route("press", { run, button: command }), { method: "POST" });
}

/**
 * @param {string} run
 * @param {string} file
 */
export function previewUrl(run, file) {
  return api.apiURL(route("preview", { run, file }));
}

/**
 * @param {string} path
 * @param {Record<string, string>} parameters
 */
function route(path, parameters) {
  return `/graft/${path}?${new URLSearchParams(parameters)}`;
}
