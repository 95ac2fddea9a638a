// Opens workflows in tabs, and cancels and queues them.

/** @import { ApiGraph, EditorGraph, WorkflowTabs } from "./types.js" */
import { api, app } from "./comfyui.js";

const PAUSE_MS = 20;
const LONGEST_WAIT_MS = 5000;

/**
 * Opens an editor's graph in a new tab, or without one, an API graph.
 * @param {string} name
 * @param {EditorGraph | null} workflow
 * @param {ApiGraph} prompt
 */
export async function openInNewTab(name, workflow, prompt) {
  const title = unusedTitle(name);
  if (workflow) {
    // The tab that it was queued from may still be open, and the editor keeps widgets' values by the graph's id.
    await app.loadGraphData({ ...workflow, id: undefined }, true, true, title);
    return;
  }
  app.canvas.setGraph(app.rootGraph);
  await app.loadApiJson(withDefaults(prompt), title);
  // The editor opens the tab a moment later. A change before that would spoil both tabs' undo.
  for (let waited = 0; waited < LONGEST_WAIT_MS; waited += PAUSE_MS) {
    await new Promise((resolve) => setTimeout(resolve, PAUSE_MS));
    if (tabs().activeWorkflow?.path === pathOf(title)) return;
  }
}

/**
 * Cancels the running job, if it is the one that is meant.
 * @param {(prompt: ApiGraph) => boolean} isMeant
 */
export async function cancelRunningJob(isMeant) {
  const response = await api.fetchApi("/queue");
  /** @type {{ queue_running: [number: number, id: string, prompt: ApiGraph][] }} */
  const { queue_running: running } = await response.json();
  for (const [, id, prompt] of running) {
    if (isMeant(prompt)) await api.interrupt(id);
  }
}

/** Puts the open workflow at the front of the queue. False if the server refuses it, which the editor then shows. */
export async function queueNext() {
  return (await app.queuePrompt(-1)) !== false;
}

/**
 * The editor gives an input that an API graph leaves out the value that it had in the last such graph.
 * @param {ApiGraph} prompt
 * @returns {ApiGraph}
 */
function withDefaults(prompt) {
  const nodes = Object.entries(prompt).map(([id, node]) => {
    const widgets = window.LiteGraph.createNode(node.class_type)?.widgets ?? [];
    const plain = widgets.filter(({ value, serialize }) => serialize !== false && typeof value !== "object");
    const defaults = Object.fromEntries(plain.map(({ name, value }) => [name, value]));
    return [id, { ...node, inputs: { ...defaults, ...node.inputs } }];
  });
  return Object.fromEntries(nodes);
}

/**
 * Under the name of a saved or open workflow, the editor would load into that one.
 * @param {string} name
 */
function unusedTitle(name) {
  let title = name;
  for (let number = 2; tabs().getWorkflowByPath(pathOf(title)); number++) title = `${name} (${number})`;
  return title;
}

/** @param {string} title */
function pathOf(title) {
  return `workflows/${title}.json`;
}

export function tabs() {
  return /** @type {typeof app.extensionManager & { workflow: WorkflowTabs }} */ (app.extensionManager).workflow;
}
