// Puts a new Load Run Checkpoint between the model's loader and the nodes that generate with it.

/** @import { GraphNode } from "../host/types.js" */
import { openNodes } from "../host/canvas.js";
import { isActive, placesIn } from "../host/flat-graph.js";

/** @typedef {{ node: GraphNode, slot: number }} Socket */

/**
 * Connects only what is unambiguous. Whatever leads to one of Graft's nodes keeps the plain model, so no run changes.
 * @param {GraphNode} adapter
 * @returns {"inserted" | "fed" | "alone"} Whether its outputs are connected too, only its input, or nothing.
 */
export function wireIn(adapter) {
  const model = onlyLoader("MODEL");
  if (!model) return "alone";
  const consumers = generatingConsumers(model);
  insert(adapter, "MODEL", model, consumers);
  if (consumers.length === 0) return "fed";

  const clip = onlyLoader("CLIP");
  const readers = clip ? generatingConsumers(clip) : [];
  if (clip && readers.length > 0) insert(adapter, "CLIP", clip, readers);
  return "inserted";
}

/**
 * @param {GraphNode} adapter
 * @param {string} type
 * @param {Socket} loader
 * @param {Socket[]} consumers
 */
function insert(adapter, type, loader, consumers) {
  loader.node.connect(loader.slot, adapter, adapter.findInputSlotByType(type));
  for (const { node, slot } of consumers) adapter.connect(adapter.findOutputSlotByType(type), node, slot);
}

/**
 * The one output of this type on a node that takes no such input.
 * @param {string} type
 * @returns {Socket | undefined}
 */
function onlyLoader(type) {
  const loaders = openNodes()
    .filter((node) => isActive(node) && node.type !== "Reroute" && !isTrainer(node))
    .filter((node) => !node.inputs.some((input) => input.type === type))
    .flatMap((node) => node.outputs.flatMap((output, slot) => (output.type === type ? [{ node, slot }] : [])));
  return loaders.length === 1 ? loaders[0] : undefined;
}

/**
 * Train LoRA gives a CLIP, and loads none.
 * @param {GraphNode} node
 */
function isTrainer(node) {
  return node.comfyClass === "GraftTrainLora";
}

/**
 * The inputs that an output feeds, other than those on the way to Graft's nodes.
 * @param {Socket} output
 * @returns {Socket[]}
 */
function generatingConsumers(output) {
  return targets(output).flatMap((target) => {
    if (!leadsToGraft(target.node, new Set())) return [target];
    return target.node.type === "Reroute" ? generatingConsumers({ node: target.node, slot: 0 }) : [];
  });
}

/**
 * @param {GraphNode} node
 * @param {Set<GraphNode>} seen
 * @returns {boolean}
 */
function leadsToGraft(node, seen) {
  if (seen.has(node)) return false;
  seen.add(node);
  const inside = node.isSubgraphNode() ? placesIn(node.subgraph, null).map((place) => place.node) : [node];
  if (inside.some(({ comfyClass }) => comfyClass?.startsWith("Graft"))) return true;
  if (leavesUnseen(node)) return true;
  return node.outputs.some((_, slot) => targets({ node, slot }).some((target) => leadsToGraft(target.node, seen)));
}

/**
 * Whether a value may go on to where links do not show it: out of the subgraph, or through a pack's Set node.
 * @param {GraphNode} node
 */
function leavesUnseen(node) {
  if (node.isVirtualNode && node.type !== "Reroute" && !node.isSubgraphNode()) return true;
  const links = node.outputs.flatMap((output) => output.links ?? []);
  return links.some((id) => node.graph?.getLink(id)?.targetIsIoNode);
}

/**
 * @param {Socket} output
 * @returns {Socket[]}
 */
function targets({ node, slot }) {
  return (node.outputs[slot]?.links ?? []).flatMap((id) => {
    const link = node.graph?.getLink(id);
    const target = link && /** @type {GraphNode | null | undefined} */ (node.graph?.getNodeById(link.target_id));
    return link && target ? [{ node: target, slot: link.target_slot }] : [];
  });
}
