// Folds nodes into a subgraph, and shows some of their widgets on it.

/** @import { Graph, GraphNode } from "./types.js" */

/**
 * A widget of the nodes inside that is set from outside. Several nodes may share it.
 * @typedef {{ name: string, label: string, value: string, targets: { id: GraphNode["id"], input: string }[] }} Exposed
 */

/**
 * @param {Graph} graph
 * @param {GraphNode[]} nodes
 * @param {string} title
 * @param {Exposed[]} exposed
 * @returns {GraphNode} The subgraph's node.
 */
export function fold(graph, nodes, title, exposed) {
  const { subgraph, node } = graph.convertToSubgraph(new Set(nodes));
  subgraph.name = title;
  node.title = title;

  // The editor exposes every seed and prompt by itself.
  const isUnlinked = (/** @type {string} */ name) => node.inputs.find((input) => input.name === name)?.link == null;
  for (const input of subgraph.inputs.filter(({ name }) => isUnlinked(name))) subgraph.removeInput(input);

  for (const { name, label, value, targets } of exposed) {
    const slots = targets.flatMap(({ id, input }) => {
      const inner = subgraph.getNodeById(id);
      const slot = inner?.inputs.find((candidate) => candidate.name === input);
      return inner && slot ? [{ inner, slot }] : [];
    });
    const input = subgraph.addInput(name, String(slots[0]?.slot.type));
    for (const { inner, slot } of slots) input.connect(slot, inner);
    if (label !== name) subgraph.renameInput(input, label);
    // Otherwise it has the value of the last widget of this name, on a node with this id in another tab.
    for (const widget of node.widgets) if (widget.name === name) widget.value = value;
  }

  for (const [index, output] of subgraph.outputs.entries()) {
    const link = graph.getLink(node.outputs[index]?.links?.[0]);
    const name = link?.resolve(graph).input?.name;
    if (name) subgraph.renameOutput(output, name);
  }
  return /** @type {GraphNode} */ (/** @type {unknown} */ (node));
}
