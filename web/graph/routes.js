// Calls the routes of nodes/choices.py.

/** @import { Choices } from "./choices.js" */
/** @import { UnusedTable } from "./unused.js" */
import { get } from "../host/requests.js";

/**
 * @param {string[]} runs Those whose steps are wanted, besides the recent ones'.
 * @returns {Promise<Omit<Choices, "datasets">>}
 */
export async function fetchChoices(runs) {
  const query = runs.map((run) => ["run", run]);
  const reply = await get("choices", query);
  return { runs: reply.runs, steps: new Map(reply.steps) };
}

/** @returns {Promise<UnusedTable>} */
export function fetchUnusedTable() {
  return get("unused");
}
