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
  setWidgetOptions(widget, { hidden }); // for the Vue renderer
}

/**
 * Changes a widget's options so that both renderers notice.
 * @param {Widget} widget
 * @param {Widget["options"]} options
 */
export function setWidgetOptions(widget, options) {
  Object.assign((widget._state ?? widget).options, options);
  Object.assign(widget.options, options);
}

/**
 * Puts a drop-down list in the place of a new node's text widget. Its socket still takes a STRING.
 * @param {GraphNode} node
 * @param {string} name
 * @param {() => void} onPick
 * @returns {Widget | undefined}
 */
export function replaceWithList(node, name, onPick) {
  const widgets = node.widgets ?? [];
  const index = widgets.findIndex((widget) => widget.name === name);
  const text = widgets[index];
  if (!text) return undefined;

  const value = String(text.value);
  node.addWidget("combo", name, value, onPick, { ...text.options, values: [value] });
  const list = /** @type {Widget} */ (widgets.pop());
  list.label = text.label;
  widgets[index] = list; // saved workflows hold the values by position
  return list;
}

/**
 * On the canvas, a list's menu waits for this. In the Vue renderer an open list follows its options by itself.
 * @param {Widget} widget
 * @param {() => Promise<void>} prepare
 */
export function beforeListOpens(widget, prepare) {
  const open = widget.onClick;
  widget.onClick = async function (click) {
    await prepare();
    open?.call(this, click);
  };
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
    hideInPanel: true, // the side panel cannot show it, and would leave it at that panel's width
  });
  widget.serialize = false; // not in the workflow
  resizeToFit(node, minWidth);
  node.setDirtyCanvas(true, true); // the element has no place until the canvas is drawn
}

/**
 * Adds a button below a node's widgets. Anywhere else it would shift their saved values, which go by position.
 * @param {GraphNode} node
 * @param {string} label
 * @param {() => void} onClick
 */
export function addButton(node, label, onClick) {
  const widget = node.addWidget("button", label, "", onClick, { serialize: false }); // not in the prompt
  widget.serialize = false; // not in the workflow
}

/**
 * In both renderers, the editor then leaves such a drop to the node, and does not open it as a workflow.
 * @param {GraphNode} node
 * @param {(event: DragEvent) => boolean} isWanted
 * @param {(event: DragEvent) => void} onDrop
 */
export function takeDrops(node, isWanted, onDrop) {
  node.onDragOver = isWanted;
  node.onDragDrop = (event) => {
    if (!isWanted(event)) return false;
    onDrop(event);
    return true;
  };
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
    setTimeout(() => tell(app.nodeOutputs[outputKey(node)]), RESTORE_DELAY_MS);
  });
}

/**
 * The editor keeps the outputs of a subgraph's nodes under that subgraph's id.
 * @param {GraphNode} node
 */
function outputKey({ graph, id }) {
  return graph && !graph.isRootGraph ? `${graph.id}:${id}` : String(id);
}
