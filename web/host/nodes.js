// Reads and extends the nodes in the editor's graph.

/** @import { ComfyExtension } from "@comfyorg/comfyui-frontend-types" */
/** @import { GraphNode, NodeCallbacks, NodeOutput, Widget } from "./types.js" */
import { app } from "./comfyui.js";

const RESTORE_DELAY_MS = 300;

/**
 * Makes an extension's `nodeCreated` hook, for the nodes of one type.
 * @param {string} type
 * @param {(node: GraphNode) => void} setUp
 * @returns {NonNullable<ComfyExtension["nodeCreated"]>}
 */
export function forNodeType(type, setUp) {
  return (node) => {
    if (node.comfyClass === type) setUp(/** @type {GraphNode} */ (node));
  };
}

/**
 * The nodes of one type in the graph or subgraph that is open.
 * @param {string} type
 */
export function nodesOfType(type) {
  const nodes = /** @type {GraphNode[]} */ (app.canvas.graph?.nodes ?? []);
  return nodes.filter((node) => node.comfyClass === type);
}

/**
 * The nodes that one of this node's outputs is linked to.
 * @param {GraphNode} node
 * @param {number} slot
 */
export function nodesLinkedToOutput(node, slot) {
  return /** @type {GraphNode[]} */ (node.getOutputNodes(slot) ?? []);
}

/**
 * @param {GraphNode} node
 * @param {string} name
 */
export function widgetValue(node, name) {
  return node.widgets?.find((widget) => widget.name === name)?.value;
}

/**
 * Whether an input takes its value from another node. Its widget's value then means nothing.
 * @param {GraphNode} node
 * @param {string} name
 */
export function isInputLinked(node, name) {
  return node.inputs.some((input) => input.name === name && input.link != null);
}

/**
 * @param {Widget} widget
 * @param {boolean} hidden
 */
export function setWidgetHidden(widget, hidden) {
  widget.hidden = hidden; // for the canvas renderer
  (widget._state ?? widget).options.hidden = hidden; // for the Vue renderer
}

/**
 * Shows an element on a node, below its widgets. It is saved in neither the workflow nor the prompt.
 * @param {GraphNode} node
 * @param {HTMLElement} element
 * @param {{ name: string, type: string, minWidth: number, minHeight: number }} options
 */
export function addDisplayWidget(node, element, { name, type, minWidth, minHeight }) {
  const widget = node.addDOMWidget(name, type, element, {
    serialize: false, // not in the prompt
    getMinHeight: () => minHeight,
  });
  widget.serialize = false; // not in the workflow
  resizeToFit(node, minWidth);
}

/**
 * Makes a node as high as its widgets need.
 * @param {GraphNode} node
 * @param {number} [minWidth]
 */
export function resizeToFit(node, minWidth = 0) {
  const width = Math.max(node.size[0], minWidth);
  const height = node.computeSize()[1];
  node.setSize([width, height]);
}

/**
 * Listens to one of a node's callbacks. What the editor or another pack had put there is still called, afterwards.
 * @template {keyof NodeCallbacks} Name
 * @param {NodeCallbacks} node
 * @param {Name} name
 * @param {NonNullable<NodeCallbacks[Name]>} listener
 */
export function addCallback(node, name, listener) {
  const original = node[name];
  /** @param {unknown[]} args */
  node[name] = function (...args) {
    Reflect.apply(listener, this, args);
    return original ? Reflect.apply(original, this, args) : undefined;
  };
}

/**
 * Gives a listener the text that a node shows, whenever it has run or has been restored.
 * @param {GraphNode} node
 * @param {(text: string) => void} listener
 */
export function onOutputText(node, listener) {
  onOutput(node, (output) => {
    const text = output.text?.[0];
    if (text !== undefined) listener(text);
  });
}

/**
 * Gives a listener all that a node shows, whenever it has run or has been restored.
 * @param {GraphNode} node
 * @param {(output: NodeOutput) => void} listener
 */
export function onOutput(node, listener) {
  /** @param {NodeOutput | undefined} output */
  function tell(output) {
    if (output) listener(output);
  }

  addCallback(node, "onExecuted", tell);
  // After a switch of workflow tabs the node is created again, and the editor restores its outputs just afterwards.
  addCallback(node, "onGraphConfigured", () => {
    setTimeout(() => tell(app.nodeOutputs[node.id]), RESTORE_DELAY_MS);
  });
}
