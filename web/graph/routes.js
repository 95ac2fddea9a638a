// Calls the routes of nodes/choices.py.

/** @import { Choices } from "./choices.js" */
/** @import { UnusedTable } from "./unused.js" */
import { api } from "../host/comfyui.js";

/**
 * @param {string[]} runs Those whose steps are wanted, besides the recent ones'.
 * @returns {Promise<Choices>}
 */
export async function fetchChoices(runs) {
  const query = new URLSearchParams(runs.map((run) => ["run", run]));
  const reply = await fetchJson(`/graft/choices?${query}`);
  return { runs: reply.runs, steps: new Map(reply.steps) };
}

/** @returns {Promise<UnusedTable>} */
export function fetchUnusedTable() {
  return fetchJson("/graft/unused");
}

/** @param {string} route */
async function fetchJson(route) {
  const response = await api.fetchApi(route);
  if (!response.ok) throw new Error(`${route} answered ${response.status}.`);
  return response.json();
}
