// Hides the inputs that do not act. The rules are those of training/unused.py.

/** @import { Place } from "../host/flat-graph.js" */
/** @import { GraphNode, Widget } from "../host/types.js" */
import { allPlaces, isActive, knownValue, sourceOf } from "../host/flat-graph.js";
import { isInputLinked, setWidgetHidden } from "../host/nodes.js";

/**
 * @typedef {{ key: string, values: unknown[], pattern: string, negated: boolean }} Condition
 * @typedef {{ keys: string[], reason: string, conditions: Condition[] }} Rule
 * @typedef {{ rules: Rule[], unconnected: Record<string, unknown> }} UnusedTable
 *   `unconnected` has the settings' values where Train LoRA has no node for them.
 * @typedef {(key: string) => unknown} Lookup It gives undefined for a value that the editor cannot know.
 */

/**
 * A settings node's widgets keep their places and values. Train LoRA's own are only greyed out.
 * @param {UnusedTable} table
 */
export function markUnusedInputs(table) {
  const places = allPlaces();
  const trainers = places.filter(({ node }) => node.comfyClass === "GraftTrainLora");

  // A node can serve several runs, also by being in a subgraph that is used twice.
  /** @type {Map<GraphNode, Lookup[]>} */
  const runsOf = new Map();
  /** @type {(node: GraphNode, run: Lookup) => unknown} */
  const serves = (node, run) => runsOf.set(node, [...(runsOf.get(node) ?? []), run]);

  for (const trainer of trainers) {
    const run = lookupFor(trainer, table);
    serves(trainer.node, run);
    if (!isActive(trainer.node)) continue;
    for (const { name } of trainer.node.inputs) {
      const source = sourceOf(trainer, name)?.place.node;
      if (source && groupOf(source) === name) serves(source, run);
    }
  }
  for (const place of places) {
    const group = groupOf(place.node);
    if (group && !runsOf.has(place.node)) serves(place.node, lookupAlone(place, group, table));
  }

  for (const [node, runs] of runsOf) {
    const group = groupOf(node);
    /** @param {Widget} widget */
    const isUnused = ({ name }) => {
      const key = group ? `${group}.${name}` : name;
      return !isInputLinked(node, name) && runs.every((run) => doesNotAct(key, run, table));
    };
    const ruled = (node.widgets ?? []).filter(({ name }) => hasRule(group ? `${group}.${name}` : name, table));
    if (group) hide(node, ruled, isUnused);
    else greyOut(node, ruled, isUnused);
  }
}

/**
 * The input of Train LoRA that a settings node is for, such as `optimizer`. Undefined for any other node.
 * @param {GraphNode} node
 */
function groupOf(node) {
  const isSettings = /^Graft\w+Settings$/.test(node.comfyClass ?? "");
  return isSettings ? String(node.outputs[0]?.type).replace("GRAFT_", "").toLowerCase() : undefined;
}

/**
 * @param {Place} trainer
 * @param {UnusedTable} table
 * @returns {Lookup}
 */
function lookupFor(trainer, table) {
  return (key) => {
    const [group = "", name] = key.split(".");
    if (name === undefined) return knownValue(trainer, key);
    const source = sourceOf(trainer, group);
    if (!source) return table.unconnected[key];
    return groupOf(source.place.node) === group ? valueIn(source.place, name) : undefined;
  };
}

/**
 * For a settings node that reaches no Train LoRA, and so no search.
 * @param {Place} place
 * @param {string} group
 * @param {UnusedTable} table
 * @returns {Lookup}
 */
function lookupAlone(place, group, table) {
  return (key) => {
    if (key.startsWith(`${group}.`)) return valueIn(place, key.slice(group.length + 1));
    return key.startsWith("search.") ? table.unconnected[key] : undefined;
  };
}

/**
 * A widget's value, or whether a socket is connected.
 * @param {Place} place
 * @param {string} name
 */
function valueIn(place, name) {
  const isWidget = place.node.widgets?.some((widget) => widget.name === name);
  return isWidget ? knownValue(place, name) : sourceOf(place, name) !== null;
}

/**
 * @param {string} key
 * @param {UnusedTable} table
 */
function hasRule(key, { rules }) {
  return rules.some(({ keys }) => keys.includes(key));
}

/**
 * @param {string} key
 * @param {Lookup} run
 * @param {UnusedTable} table
 */
function doesNotAct(key, run, { rules }) {
  return rules.some(({ keys, conditions }) => keys.includes(key) && conditions.every((one) => holds(one, run)));
}

/**
 * @param {Condition} condition
 * @param {Lookup} run
 */
function holds({ key, values, pattern, negated }, run) {
  const value = run(key);
  if (value === undefined) return false;
  const found = pattern ? new RegExp(pattern).test(String(value)) : values.includes(value);
  return found !== negated;
}

/**
 * @param {GraphNode} node
 * @param {Widget[]} widgets
 * @param {(widget: Widget) => boolean} isUnused
 */
function hide(node, widgets, isUnused) {
  const changed = widgets.some((widget) => isUnused(widget) !== Boolean(widget.hidden));
  for (const widget of widgets) setWidgetHidden(widget, isUnused(widget));
  if (!changed) return;

  // Room that the user gave to prompts or a chart stays.
  const [width, height] = node.size;
  const needed = node.computeSize()[1];
  const growsWithNode = node.widgets?.some((widget) => widget.computeLayoutSize && !widget.hidden);
  node.setSize([width, growsWithNode ? Math.max(height, needed) : needed]);
  node.setDirtyCanvas(true, true);
}

/**
 * @param {GraphNode} node
 * @param {Widget[]} widgets
 * @param {(widget: Widget) => boolean} isUnused
 */
function greyOut(node, widgets, isUnused) {
  for (const widget of widgets) {
    if (isUnused(widget) === Boolean(widget.disabled)) continue;
    widget.disabled = !widget.disabled;
    node.setDirtyCanvas(true, true);
  }
}
