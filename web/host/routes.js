// Calls the HTTP routes that Graft adds to ComfyUI's server. They are defined in the Python's nodes/routes/.

/** @import { Command, Difference, RunDetails, RunState, RunSummary } from "../views/types.js" */
import { get, post, routeUrl } from "./requests.js";

/**
 * Asks for exactly one run, for the latest run under a name, or for the latest run of the node with an id.
 * A node with two experts also says which of its two runs: "high noise", "low noise" or "latest".
 * @typedef {({ run: string } | { name: string } | { node: string }) & { expert?: string }} RunQuery
 */

/**
 * A run's state. Unless `fresh` is true, `records` holds only those after the cursor that was sent.
 * `any_open` says whether any run at all is training on the server.
 * @typedef {(RunState | { run: null }) & { fresh: boolean, cursor?: string, any_open: boolean }} RunUpdate
 */

/**
 * @param {RunQuery} query
 * @param {string} cursor From the previous update, or empty.
 * @returns {Promise<RunUpdate>}
 */
export function fetchRun(query, cursor) {
  return get("run", { ...query, cursor });
}

/** @returns {Promise<RunSummary[]>} */
export function fetchRuns() {
  return get("runs");
}

/**
 * The runs that are training on the server, and these.
 * @param {string[]} runs
 * @returns {Promise<RunSummary[]>}
 */
export function fetchActiveRuns(runs) {
  return get("runs", [["active", ""], ...naming(runs)]);
}

/**
 * @param {string} run
 * @returns {Promise<RunDetails>}
 */
export function fetchDetails(run) {
  return get("details", { run });
}

/**
 * @param {string[]} runs
 * @returns {Promise<Difference[]>}
 */
export function fetchDifferences(runs) {
  return get("differences", naming(runs));
}

/**
 * The content of its workflow.json, or null.
 * @param {string} run
 */
export function fetchWorkflow(run) {
  return get("workflow", { run });
}

/**
 * The run carries the command out after its current step.
 * @param {string} run
 * @param {Command} command
 */
export async function sendCommand(run, command) {
  await post("press", { run, button: command });
}

/** @param {string} run */
export async function freeResumeState(run) {
  await post("free", { run });
}

/** @param {string} run */
export async function deleteRun(run) {
  await post("delete", { run });
}

/**
 * @param {string} run
 * @param {string} file
 */
export function previewUrl(run, file) {
  return fileUrl("preview", { run, file });
}

/**
 * The address of a route that answers with a file.
 * @param {"preview" | "thumbnail" | "adapter" | "embedding" | "report"} path
 * @param {Record<string, string>} parameters
 */
export function fileUrl(path, parameters) {
  return routeUrl(path, parameters);
}

/** @param {string[]} runs */
function naming(runs) {
  return runs.map((run) => ["run", run]);
}
