"""Runs a part of the workflow again and again on other inputs, inside one node.

ComfyUI's cache keeps every node's outputs until the workflow ends, also those of an expanded node. So a loop made by
expansion holds all its rounds in memory. Here the nodes are called as the executor calls them, but past the cache.
"""

from collections.abc import Collection, Mapping
from typing import Any

import execution
from comfy_execution.graph_utils import ExecutionBlocker, GraphBuilder, is_link
from comfy_execution.progress import get_progress_state

from .graph import Graph, Link
from .progress import release_temporary_models

type Values = dict[Link, list[Any]]  # ComfyUI holds each output as a list


def blocked() -> list[Any]:
    """A list output that keeps the nodes after it from running. They would fail on an empty list."""
    return [ExecutionBlocker(None)]


def expansion(kind: str, constants: Mapping[str, object], links: Mapping[str, Link]) -> tuple[Any, dict[str, Any]]:
    """For a node that hands over to another: that one's first output, and the graph to expand to."""
    builder = GraphBuilder()
    node = builder.node(kind, **constants, **{name: list(link) for name, link in links.items()})
    return node.out(0), builder.finalize()


def links_into(graph: Graph, body: Collection[str], targets: Collection[Link]) -> list[Link]:
    """What the targets need from outside the body."""
    seen: set[Link] = set()
    waiting = list(targets)
    while waiting:
        link = waiting.pop()
        if link not in seen and link[0] in body:
            waiting += graph.links(link[0]).values()
        seen.add(link)
    return sorted(link for link in seen if link[0] not in body)


class Loop:
    """`outside` holds what is the same in each round, such as models. `extra_data` is for nodes' hidden inputs."""

    def __init__(self, graph: Graph, outside: Values, extra_data: Mapping[str, object]) -> None:
        self._graph = graph
        self._outside = outside
        self._extra_data = extra_data
        self._instances: dict[str, object] = {}  # a node may keep its model on itself

    async def run[Name](self, given: Values, targets: Mapping[Name, Link]) -> dict[Name, list[Any]]:
        """One round. A value that a node has blocked is None."""
        values = self._outside | given
        results = {}
        for name, link in targets.items():
            members = await self._value(link, values)
            results[name] = [None if isinstance(member, ExecutionBlocker) else member for member in members]
        return results

    async def _value(self, link: Link, values: Values) -> list[Any]:
        if link not in values:
            node_id = link[0]
            outputs = await self._outputs(node_id, values)
            values |= {(node_id, number): output for number, output in enumerate(outputs)}
        return values.get(link, [])  # a node that is given only empty lists has no outputs

    async def _outputs(self, node_id: str, values: Values) -> list[list[Any]]:
        graph = self._graph
        node_class = graph.node_class(node_id)
        inputs, linked, v3_data = execution.get_input_data(
            graph.inputs(node_id), node_class, node_id, None, graph.prompt, self._extra_data
        )
        for name in linked:
            inputs[name] = await self._value(graph.links(node_id)[name], values)

        progress = get_progress_state()
        progress.start_progress(node_id)
        try:
            outputs, is_expanded = await self._call(node_id, inputs, v3_data)
        except Exception as error:
            raise RuntimeError(f"{graph.kind(node_id)} (node {node_id}) failed: {error}") from error
        finally:
            release_temporary_models()
        if is_expanded:
            calls = [await self._expand(node_id, nodes, results, values) for nodes, results in outputs]
            outputs = execution.merge_result_data(calls, node_class)
        progress.finish_progress(node_id)
        return outputs

    async def _call(self, node_id: str, inputs: dict[str, Any], v3_data: object) -> tuple[list[Any], bool]:
        if node_id not in self._instances:
            self._instances[node_id] = self._graph.node_class(node_id)()
        instance = self._instances[node_id]

        def name_expansions(call: int) -> None:
            GraphBuilder.set_default_prefix(f"{node_id}.round", call, 0)

        outputs, _, is_expanded, is_waiting = await execution.get_output_data(
            get_progress_state().prompt_id, node_id, instance, inputs, pre_execute_cb=name_expansions, v3_data=v3_data
        )
        if is_waiting:
            returned = await execution.resolve_map_node_over_list_results(outputs)
            outputs, _, is_expanded = execution.get_output_from_returns(returned, instance)
        return outputs, is_expanded

    async def _expand(
        self, node_id: str, nodes: dict[str, Any] | None, results: tuple[Any, ...], values: Values
    ) -> tuple[Any, ...]:
        """The results of one call of a node, which may be links into the nodes that it has expanded to."""
        if nodes is None:
            return results
        for new_id, node in nodes.items():
            self._graph.prompt.add_ephemeral_node(new_id, node, node_id, node_id)
        resolved = []
        for result in results:
            resolved += await self._value((result[0], result[1]), values) if is_link(result) else [result]
        return tuple(resolved)
