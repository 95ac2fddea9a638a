// Opens an API graph as a workflow that is readable as a whole: a note, the datasets, a subgraph and Train LoRA.

/** @import { Exposed } from "../host/subgraphs.js" */
/** @import { ApiGraph, GraphNode } from "../host/types.js" */
import { app } from "../host/comfyui.js";
import { reopenAsTemplate } from "../host/reopening.js";
import { fold } from "../host/subgraphs.js";
import { openInNewTab } from "../host/workflows.js";
import { arrangeInColumns, byDepth } from "./columns.js";

/**
 * A file that the editor offers to download if it is missing.
 * @typedef {{ name: string, url: string, directory: string }} Download
 */

/** The property that marks the note. */
export const IS_READ_ME = "graft_read_me";

const DATASETS = ["GraftLoadDataset"];
const RESULTS = ["GraftTrainLora", "GraftCompareCheckpoints", "SaveImage"];
const MODEL_FILE = /\.(safetensors|sft|ckpt|pt|pth|gguf)$/i;

/**
 * A node's `_meta.exposed` has a label for each further input that is to stay in view.
 * @param {ApiGraph} graph
 * @param {{ title: string, note: string, downloads?: Download[] }} about `note` is Markdown.
 */
export async function openGraph(graph, { title, note, downloads = [] }) {
  const numbered = withNumbersAsKeys(graph);
  await openInNewTab(title, null, numbered);
  const nodes = /** @type {GraphNode[]} */ ([...app.rootGraph.nodes]);
  for (const node of nodes) {
    offerDownloads(node, downloads);
    fixSeed(node);
  }

  // With whatever gives them their values.
  const datasets = nodes.filter((node) => nodes.some((other) => DATASETS.includes(other.type) && leadsTo(node, other)));
  datasets.sort((a, b) => Number(DATASETS.includes(a.type)) - Number(DATASETS.includes(b.type)));
  const results = nodes.filter((node) => RESULTS.includes(node.type));
  const others = nodes.filter((node) => !datasets.includes(node) && !results.includes(node));
  const [first, ...later] = results;
  const before = others.filter((node) => first && leadsTo(node, first));
  const after = others.filter((node) => !before.includes(node));

  const recipe = foldAway(before, "Model and settings", numbered);
  const sampling = foldAway(after, "Sampling", numbered);
  const readMe = addNote(note);
  const inputs = datasets.length ? [[readMe], datasets, recipe] : [[readMe, ...recipe]];
  arrangeInColumns([...inputs, first ? [first] : [], sampling, later]);

  await reopenAsTemplate();
}

/**
 * The editor's own ids are numbers.
 * @param {ApiGraph} graph
 * @returns {ApiGraph}
 */
function withNumbersAsKeys(graph) {
  const keys = Object.keys(graph);
  const numberOf = (/** @type {unknown} */ key) => String(keys.indexOf(String(key)) + 1);
  const entries = Object.entries(graph).map(([key, node]) => {
    const inputs = Object.entries(node.inputs).map(([name, value]) => {
      return [name, Array.isArray(value) ? [numberOf(value[0]), value[1]] : value];
    });
    return [numberOf(key), { ...node, inputs: Object.fromEntries(inputs) }];
  });
  return Object.fromEntries(entries);
}

/**
 * @param {GraphNode} node
 * @param {Download[]} downloads
 */
function offerDownloads(node, downloads) {
  const models = downloads.filter(({ name }) => node.widgets?.some((widget) => widget.value === name));
  if (models.length) node.properties.models = models;
}

/** @param {GraphNode} node The editor would change a KSampler's after each run. */
function fixSeed(node) {
  for (const widget of node.widgets ?? []) if (widget.name === "control_after_generate") widget.value = "fixed";
}

/**
 * @param {GraphNode} node
 * @param {GraphNode} target
 * @returns {boolean}
 */
function leadsTo(node, target) {
  const next = /** @type {GraphNode[]} */ (node.outputs.flatMap((_, slot) => node.getOutputNodes(slot) ?? []));
  return node === target || next.some((other) => leadsTo(other, target));
}

/**
 * @param {GraphNode[]} nodes
 * @param {string} title
 * @param {ApiGraph} graph
 * @returns {GraphNode[]} The subgraph's node, unless there is nothing to fold.
 */
function foldAway(nodes, title, graph) {
  if (!nodes.length) return [];
  arrangeInColumns(byDepth(nodes));
  return [fold(app.rootGraph, nodes, title, exposedOf(nodes, graph))];
}

/**
 * The model files, the previews' prompts, and what the graph asks for. A file that several nodes load is chosen once.
 * @param {GraphNode[]} nodes
 * @param {ApiGraph} graph
 * @returns {Exposed[]}
 */
function exposedOf(nodes, graph) {
  const widgets = nodes.flatMap(({ id, type }) => {
    const { inputs, _meta } = /** @type {ApiGraph[string]} */ (graph[id]);
    /** @type {Record<string, string>} */
    const labels = {
      ...(type === "GraftPreviewSettings" && { prompts: "prompts" }),
      .../** @type {{ exposed?: object }} */ (_meta)?.exposed,
    };
    return Object.entries(inputs).flatMap(([input, value]) => {
      const isFile = typeof value === "string" && MODEL_FILE.test(value);
      const label = labels[input] ?? (isFile ? input : undefined);
      return label ? [{ id, input, label, value }] : [];
    });
  });

  widgets.sort((a, b) => Number(a.input === "prompts") - Number(b.input === "prompts")); // the text box goes last

  const groups = Map.groupBy(widgets, ({ label, value }) => `${label}=${value}`).values();
  /** @type {Exposed[]} */
  const exposed = [];
  for (const targets of groups) {
    const { label = "", value = "" } = targets[0] ?? {};
    const repeats = exposed.filter((other) => other.label === label).length;
    exposed.push({ name: repeats ? `${label}_${repeats}` : label, label, value, targets });
  }
  return exposed;
}

/** @param {string} text */
function addNote(text) {
  const note = /** @type {GraphNode} */ (window.LiteGraph.createNode("MarkdownNote"));
  note.title = "Read me";
  note.properties[IS_READ_ME] = true;
  app.rootGraph.add(note);
  for (const widget of note.widgets ?? []) widget.value = text;
  return note;
}
