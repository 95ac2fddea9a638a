"""The workflow that ComfyUI is running, for nodes that have to know what they are connected to."""

from collections.abc import Collection
from typing import Any

import nodes as comfy_nodes
from comfy_execution.graph_utils import is_link
from comfy_execution.progress import get_progress_state

from ..storage import digest
from .progress import running_node

type Link = tuple[str, int]  # a node's id, and the number of one of its outputs


def this_node() -> str:
    node_id = running_node()
    if node_id is None:
        raise RuntimeError("This node works only as a part of a workflow that ComfyUI runs.")
    return node_id


class Graph:
    def __init__(self) -> None:
        # Not from a hidden input, which `fingerprint_inputs` does not get.
        self.prompt = get_progress_state().dynprompt

    def kind(self, node_id: str) -> str:
        return self.prompt.get_node(node_id)["class_type"]

    def node_class(self, node_id: str) -> Any:
        return comfy_nodes.NODE_CLASS_MAPPINGS[self.kind(node_id)]

    def inputs(self, node_id: str) -> dict[str, Any]:
        return self.prompt.get_node(node_id)["inputs"]

    def links(self, node_id: str) -> dict[str, Link]:
        return {name: (value[0], value[1]) for name, value in self.inputs(node_id).items() if is_link(value)}

    def constants(self, node_id: str) -> dict[str, Any]:
        return {name: value for name, value in self.inputs(node_id).items() if not is_link(value)}

    def is_output(self, node_id: str) -> bool:
        """Whether ComfyUI runs the node for its own sake, as it does Preview Image."""
        return bool(getattr(self.node_class(node_id), "OUTPUT_NODE", False))

    def readers(self, node_id: str) -> list[str]:
        """The nodes that are connected to any of its outputs."""
        everyone = sorted(self.prompt.all_node_ids())
        return [other for other in everyone if any(source == node_id for source, _ in self.links(other).values())]

    def downstream(self, node_id: str, ends: Collection[str]) -> set[str]:
        """All that depends on a node, short of any node whose kind is among `ends`."""
        found: set[str] = set()
        waiting = [node_id]
        while waiting:
            readers = {reader for reader in self.readers(waiting.pop()) if self.kind(reader) not in ends}
            waiting += readers - found
            found |= readers
        return found

    def recipe(self, link: Link, start: str | None = None) -> str:
        """A digest of the nodes and settings that make a value, from the node `start` on.

        It leaves out ids, and also seeds, which the editor changes after each run.
        """
        known: dict[str, str] = {} if start is None else {start: "start"}

        def describe(node_id: str) -> str:
            if node_id not in known:
                linked = {name: (describe(source), output) for name, (source, output) in self.links(node_id).items()}
                inputs = {name: value for name, value in self.constants(node_id).items() if self._takes(node_id, name)}
                inputs |= linked
                settings = {name: value for name, value in inputs.items() if not name.endswith("seed")}
                known[node_id] = digest(self.kind(node_id), settings)
            return known[node_id]

        return digest(describe(link[0]), link[1])

    def _takes(self, node_id: str, name: str) -> bool:
        """Some nodes show their last result in a widget of their own, which the editor sends and they never get."""
        node_class = self.node_class(node_id)
        if getattr(node_class, "ACCEPT_ALL_INPUTS", False):
            return True
        declared = node_class.INPUT_TYPES()
        return any(name.partition(".")[0] in declared.get(kind, {}) for kind in ("required", "optional"))
