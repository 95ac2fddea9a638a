// The workflow as the server will get it: subgraphs opened up, and reroutes and bypassed nodes looked through.
// The editor's own `graphToPrompt` lets other packs' widgets act, such as by uploading, so it must not be polled.

/** @import { Graph, GraphNode, Widget } from "./types.js" */
import { app } from "./comfyui.js";

const MUTED = 2;
const BYPASSED = 4;
const LONGEST_CHAIN = 200; // a loop of reroutes would never end

/**
 * A node at one place in the workflow. A node in a subgraph has a place in each copy of that subgraph.
 * @typedef {{ node: GraphNode, parent: Place | null }} Place
 */

/**
 * Where an input's value comes from: a widget, or the output of a node that will run.
 * @typedef {{ place: Place, widget?: Widget }} Source
 */

/** @returns {Place[]} Every node of the open workflow. */
export function allPlaces() {
  return app.isGraphReady ? placesIn(app.rootGraph, null) : [];
}

/** @param {string} type */
export function placesOfType(type) {
  return allPlaces().filter(({ node }) => node.comfyClass === type);
}

/**
 * The first of a node's places.
 * @param {GraphNode} node
 * @returns {Place}
 */
export function placeOf(node) {
  return allPlaces().find((place) => place.node === node) ?? { node, parent: null };
}

/**
 * @param {Graph} graph
 * @param {Place | null} parent
 * @returns {Place[]}
 */
export function placesIn(graph, parent) {
  return /** @type {GraphNode[]} */ (graph.nodes).flatMap((node) => {
    const place = { node, parent };
    return node.isSubgraphNode() ? [place, ...placesIn(node.subgraph, place)] : [place];
  });
}

/**
 * The node's id in an API graph, such as `12:3` for node 3 in subgraph node 12.
 * @param {Place} place
 * @returns {string}
 */
export function executionId({ node, parent }) {
  return parent ? `${executionId(parent)}:${node.id}` : String(node.id);
}

/** @param {GraphNode} node */
export function isActive(node) {
  return node.mode !== MUTED && node.mode !== BYPASSED;
}

/**
 * @param {Place} place
 * @param {string} name
 * @returns {Source | null} Null for a socket that gets nothing.
 */
export function sourceOf(place, name) {
  const slot = place.node.inputs.findIndex((input) => input.name === name);
  return followInput(place, slot, LONGEST_CHAIN) ?? ownWidget(place, name);
}

/**
 * An input's value, or undefined if only running the workflow would tell.
 * @param {Place} place
 * @param {string} name
 */
export function knownValue(place, name) {
  return sourceOf(place, name)?.widget?.value;
}

/**
 * @param {Place} place
 * @param {string} name
 * @returns {Source | null}
 */
function ownWidget(place, name) {
  const widget = place.node.widgets?.find((candidate) => candidate.name === name);
  return widget ? { place, widget } : null;
}

/**
 * @param {Place} place
 * @param {number} slot
 * @param {number} hops How many more links may be followed.
 * @returns {Source | null}
 */
function followInput({ node, parent }, slot, hops) {
  const id = node.inputs[slot]?.link;
  const link = id == null ? undefined : node.graph?.getLink(id);
  if (!link || hops === 0) return null;

  if (link.originIsIoNode) {
    const outer = parent?.node.inputs[link.origin_slot];
    if (!parent || !outer) return null;
    return followInput(parent, link.origin_slot, hops - 1) ?? ownWidget(parent, outer.name);
  }
  const origin = /** @type {GraphNode | null | undefined} */ (node.graph?.getNodeById(link.origin_id));
  return origin ? followOutput({ node: origin, parent }, link.origin_slot, hops - 1) : null;
}

/**
 * @param {Place} place
 * @param {number} slot
 * @param {number} hops
 * @returns {Source | null}
 */
function followOutput(place, slot, hops) {
  const { node } = place;
  if (node.mode === MUTED) return null;
  if (node.mode === BYPASSED) {
    const sameType = node.inputs.findIndex((input) => input.type === node.outputs[slot]?.type);
    return followInput(place, sameType, hops);
  }
  if (node.isSubgraphNode()) {
    const inner = node.resolveSubgraphOutputLink(slot);
    if (!inner?.outputNode) return { place };
    const innerPlace = { node: /** @type {GraphNode} */ (inner.outputNode), parent: place };
    return followOutput(innerPlace, inner.link.origin_slot, hops);
  }
  if (node.type === "Reroute") return followInput(place, 0, hops);
  if (node.type === "PrimitiveNode") return ownWidget(place, "value") ?? { place };
  if (/^Primitive(Int|Float|Boolean|String)/.test(node.type)) {
    return followInput(place, 0, hops) ?? ownWidget(place, "value");
  }
  return { place };
}
