// What the lists of datasets, runs and checkpoints offer.

/** @import { Place } from "../host/flat-graph.js" */
import { knownValue, sourceOf } from "../host/flat-graph.js";
import { isRunOf } from "./run-names.js";

/**
 * All datasets, all runs, the latest first, and the steps of the checkpoints of some.
 * @typedef {{ datasets: string[], runs: string[], steps: Map<string, number[]> }} Choices
 */

/**
 * One kind of list.
 * @typedef {object} List
 * @property {(place: Place, choices: Choices) => string[]} values
 * @property {(place: Place, choices: Choices) => string[]} needs The runs whose steps it shows.
 * @property {string} [empty] What the empty value is called, if it is offered.
 * @property {boolean} [several] Whether several values can be chosen together.
 */

const MOST_OWN_RUNS = 20;

/** @type {List} */
export const DATASETS = { empty: "none: drop files here", values: (_, { datasets }) => datasets, needs: () => [] };

/** @type {List} */
const RUNS = { values: (_, { runs }) => runs, needs: () => [] };

/** @type {List} */
const BRANCH_POINTS = {
  empty: "none: start at step 0",
  needs: ownRuns,
  values(place, choices) {
    const runs = new Set([...ownRuns(place, choices), ...choices.runs]);
    return [...runs].flatMap((run) => (choices.steps.get(run) ?? []).toReversed().map((step) => `${run}:${step}`));
  },
};

/** @type {Record<string, Record<string, List>>} By the node's type, and the widget's name. */
export const LISTS = {
  GraftLoadDataset: { folder: DATASETS },
  GraftLoadCheckpoint: { run: RUNS, checkpoint: checkpoints(["latest", "best", "all", "model alone"]) },
  GraftCompareCheckpoints: { run: RUNS, checkpoints: checkpoints(["all", "latest", "best"]) },
  GraftExportAdapter: { run: { ...RUNS, empty: "none" }, checkpoints: checkpoints(["latest", "best", "all"]) },
  GraftTrainLora: { branch_from: BRANCH_POINTS },
};

/**
 * @param {string[]} words
 * @returns {List}
 */
function checkpoints(words) {
  return {
    several: true,
    needs: chosenRun,
    values(place, choices) {
      const steps = chosenRun(place, choices).flatMap((run) => choices.steps.get(run) ?? []);
      return [...words, ...steps.map(String)];
    },
  };
}

/**
 * The run in a node's `run`, if the editor can tell. From Train LoRA, that is likely the latest under its name.
 * @param {Place} place
 * @param {Choices} choices
 * @returns {string[]}
 */
function chosenRun(place, choices) {
  const source = sourceOf(place, "run");
  if (source?.widget) return source.widget.value ? [String(source.widget.value)] : [];
  return source?.place.node.comfyClass === "GraftTrainLora" ? ownRuns(source.place, choices).slice(0, 1) : [];
}

/**
 * @param {Place} trainer
 * @param {Choices} choices
 */
function ownRuns(trainer, { runs }) {
  const name = knownValue(trainer, "name");
  return runs.filter((run) => isRunOf(run, name)).slice(0, MOST_OWN_RUNS);
}
