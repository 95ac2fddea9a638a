// What the sidebar and the panel do to the graph. Each action tells the user its outcome, and never throws.

/** @import { Place } from "../host/flat-graph.js" */
/** @import { ApiGraph, EditorGraph, GraphNode } from "../host/types.js" */
import { addNode, isSelected, openNodes, setValue, show, toast, undoable } from "../host/canvas.js";
import { executionId, isActive, knownValue, placeOf, placesOfType, sourceOf } from "../host/flat-graph.js";
import { cancelRunningJob, openInNewTab, queueNext } from "../host/workflows.js";
import { isRunOf } from "./run-names.js";
import { wireIn } from "./wiring.js";

/**
 * A run's workflow.json. `node` is its Train LoRA's id in `prompt`.
 * @typedef {{ version: number, workflow: EditorGraph | null, prompt: ApiGraph, node: string }} SavedWorkflow
 */

const TRAIN = "GraftTrainLora";
const WIRING = {
  inserted: "It is connected between the model's loader and the nodes that generate.",
  fed: "Connect its MODEL to a sampler.",
  alone: "Connect it between the model's loader and a sampler.",
  kept: "It is set on the Load Run Checkpoint that was there.",
};

/**
 * Sets a Load Run Checkpoint to this checkpoint: the selected or only one, or else a new one.
 * @param {string} run
 * @param {number} step
 */
export async function useCheckpoint(run, step) {
  await reportingErrors("The checkpoint was not added", async () => {
    const wiring = await undoable(() => {
      const existing = reusable("GraftLoadCheckpoint");
      const node = existing ?? addNode("GraftLoadCheckpoint");
      setAndShow(node, { run, checkpoint: String(step) });
      return existing ? "kept" : wireIn(node);
    });
    toast("success", `Using ${label(run, step)}`, WIRING[wiring]);
  });
}

/**
 * Sets a Load Dataset to this folder: the selected or only one, or else a new one.
 * @param {string} folder
 */
export async function useDataset(folder) {
  await reportingErrors("The dataset was not added", async () => {
    const existing = reusable("GraftLoadDataset");
    await undoable(() => {
      const node = existing ?? addNode("GraftLoadDataset");
      setAndShow(node, { folder });
    });
    const next = existing ? "It is set on the Load Dataset that was there." : "Connect it to Encode Dataset.";
    toast("success", `Using ${folder}`, next);
  });
}

/**
 * Adds an Export Adapter for this checkpoint.
 * @param {string} run
 * @param {number} step
 */
export async function exportCheckpoint(run, step) {
  await reportingErrors("Export Adapter was not added", async () => {
    await undoable(() => {
      const node = addNode("GraftExportAdapter");
      setAndShow(node, { run, checkpoints: String(step) });
    });
    toast("success", `Ready to export ${label(run, step)}`, "Choose how to save it in Export Adapter, and press Run.");
  });
}

/**
 * @param {string} run
 * @param {SavedWorkflow | null} saved
 */
export async function openWorkflow(run, saved) {
  await reportingErrors("The workflow was not opened", async () => {
    if (!saved) throw new Error(`No workflow was saved with ${run}.`);
    await openInNewTab(run, saved.workflow, saved.prompt);
    const place = savedTrainer(saved);
    if (place) show(place);
    toast("success", `Opened the workflow of ${run}`, "It is in a new tab.");
  });
}

/**
 * Makes a Train LoRA go on from this checkpoint, at the next Run.
 * @param {string} run
 * @param {number} step
 * @param {SavedWorkflow | null} saved
 */
export async function continueFrom(run, step, saved) {
  await reportingErrors(`Cannot continue from ${label(run, step)}`, async () => {
    const place = await trainerFor(run, saved);
    const note = await undoable(() => branch(place, run, step));
    show(place);
    toast("info", `Continuing from ${label(run, step)}`, `${note}Change what you like, and press Run.`);
  });
}

/**
 * Cancels a Train LoRA's job, and queues it again to go on from this checkpoint.
 * @param {GraphNode} node
 * @param {string} run
 * @param {number} step
 */
export async function branchInstead(node, run, step) {
  await reportingErrors(`Cannot continue from ${label(run, step)}`, async () => {
    const place = placesOfType(TRAIN).find((candidate) => candidate.node === node);
    if (!place) throw new Error("Its Train LoRA is not in the open workflow.");
    const note = await undoable(() => branch(place, run, step));
    await cancelRunningJob((prompt) => isJobOf(place, prompt));
    if (!(await queueNext())) throw new Error("ComfyUI refused the workflow. Mend what it shows, and press Run.");
    toast("success", `Continuing from ${label(run, step)}`, `${note}The workflow is queued again.`);
  });
}

/**
 * @param {string} summary
 * @param {() => unknown} action
 */
async function reportingErrors(summary, action) {
  try {
    await action();
  } catch (error) {
    toast("error", summary, error instanceof Error ? error.message : String(error));
  }
}

/**
 * @param {string} run
 * @param {number} step
 */
function label(run, step) {
  return `${run} at step ${step.toLocaleString("en")}`;
}

/**
 * @template Item
 * @param {Item[]} items
 */
function only(items) {
  return items.length === 1 ? items[0] : undefined;
}

/**
 * The selected node of this type, or the only one in the open graph, or else the only one in the whole workflow.
 * @param {string} type
 */
function reusable(type) {
  const everywhere = placesOfType(type)
    .map(({ node }) => node)
    .filter(isActive);
  const open = openNodes().filter((node) => everywhere.includes(node));
  return only(open.filter(isSelected)) ?? only(open) ?? only(everywhere);
}

/**
 * An input that a subgraph's node has a widget for is set there, and that node is the one that is shown.
 * @param {GraphNode} node
 * @param {Record<string, string>} values
 */
function setAndShow(node, values) {
  let shown = node;
  for (const [name, value] of Object.entries(values)) {
    const origin = sourceOf(placeOf(node), name);
    if (origin?.widget && origin.place.node.isSubgraphNode()) {
      shown = origin.place.node;
      setValue(shown, origin.widget, value);
    } else {
      setOwnInputs(node, { [name]: value });
    }
  }
  show({ node: shown });
}

/**
 * A link to one of these inputs is removed, since it would override the value.
 * @param {GraphNode} node
 * @param {Record<string, string>} values
 */
function setOwnInputs(node, values) {
  for (const [name, value] of Object.entries(values)) {
    const widget = node.widgets?.find((candidate) => candidate.name === name);
    if (!widget) throw new Error(`${node.title} has no \`${name}\`. Reload the page.`);
    const slot = node.findInputSlot(name);
    if (node.inputs[slot]?.link != null) node.disconnectInput(slot);
    setValue(node, widget, value);
  }
}

/**
 * The Train LoRA that made this run. It opens the run's own workflow if the open one has none.
 * @param {string} run
 * @param {SavedWorkflow | null} saved
 */
async function trainerFor(run, saved) {
  const trainers = placesOfType(TRAIN).filter(({ node }) => isActive(node));
  const fitting = trainers.filter((place) => isRunOf(run, knownValue(place, "name")));
  const candidates = fitting.length > 0 || saved ? fitting : trainers;
  const chosen =
    only(candidates) ??
    only(candidates.filter(({ node }) => isSelected(node))) ??
    candidates.find((place) => executionId(place) === String(saved?.node));
  if (chosen) return chosen;

  if (!saved && trainers.length > 0) throw new Error("Select the Train LoRA that should go on, and try again.");
  if (!saved) throw new Error("No workflow was saved with this run. Open one with a Train LoRA, and try again.");
  await openInNewTab(run, saved.workflow, saved.prompt);
  const opened = savedTrainer(saved);
  if (!opened) throw new Error("Its workflow is open. Choose the checkpoint in Train LoRA's `branch_from`.");
  return opened;
}

/** @param {SavedWorkflow} saved */
function savedTrainer(saved) {
  const trainers = placesOfType(TRAIN);
  return trainers.find((place) => executionId(place) === String(saved.node)) ?? only(trainers);
}

/**
 * Sets `branch_from`, and leaves steps to train.
 * @param {Place} place
 * @param {string} run
 * @param {number} step
 * @returns {string} What the user should know about the run's length, if anything.
 */
function branch(place, run, step) {
  const origin = sourceOf(place, "branch_from");
  if (origin?.widget) setValue(origin.place.node, origin.widget, `${run}:${step}`);
  else setOwnInputs(place.node, { branch_from: `${run}:${step}` });

  const optimizer = sourceOf(place, "optimizer");
  if (optimizer && knownValue(optimizer.place, "epochs")) return "`epochs` has to reach beyond that step. ";
  const steps = sourceOf(place, "steps");
  if (!steps?.widget) return "`steps` has to be above that step. ";
  if (Number(steps.widget.value) > step) return "";

  const raised = step + Math.ceil(step / 2);
  setValue(steps.place.node, steps.widget, raised);
  return `\`steps\` is now ${raised.toLocaleString("en")}. `;
}

/**
 * Another workflow's job may have a Train LoRA with the same id, so the name has to agree too.
 * @param {Place} place
 * @param {ApiGraph} prompt
 */
function isJobOf(place, prompt) {
  const queued = prompt[executionId(place)];
  if (queued?.class_type !== TRAIN) return false;
  const { name } = queued.inputs;
  return Array.isArray(name) || name === knownValue(place, "name");
}
