"""Reads a workflow in ComfyUI's API format, and changes its inputs."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

# {"class_type": ..., "inputs": {...}, "_meta": {"title": ...}}. An input is a value, or a link: [node id, output].
type Node = dict[str, Any]
type Graph = dict[str, Node]  # by node id

TRAIN = "GraftTrainLora"
CHECK = "GraftCheckInstallation"
_ENCODE = "GraftEncodeDataset"


def read(path: Path) -> Graph:
    try:
        graph = json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is not JSON: {error}.") from None
    if not (isinstance(graph, dict) and graph and all(_is_node(node) for node in graph.values())):
        raise ValueError(f"{path} is not in API format. In the editor, save it with File > Export (API).")
    return graph


def _is_node(value: object) -> bool:
    return isinstance(value, dict) and "class_type" in value and isinstance(value.get("inputs"), dict)


def _linked_id(value: object) -> str | None:
    """The id of the node that an input comes from, or None if the input is no link."""
    if isinstance(value, list) and len(value) == 2 and isinstance(value[0], str):
        return value[0]
    return None


def as_check(graph: Graph) -> Graph:
    """A workflow that checks each MODEL that `graph` trains. For an empty graph, it checks the practice model."""
    if not graph:
        return {"check": {"class_type": CHECK, "inputs": {}}}
    checks = {node_id: node for node_id, node in graph.items() if node["class_type"] == CHECK}
    for node_id, node in graph.items():
        if node["class_type"] == TRAIN:
            checks[node_id] = _check_in_place_of(node, graph)
    if not checks:
        raise ValueError("The workflow has no Train LoRA or Check Installation node, so it names no MODEL to check.")
    return _with_dependencies(graph | checks, list(checks))


def _check_in_place_of(train: Node, graph: Graph) -> Node:
    inputs = {name: train["inputs"][name] for name in ("model", "data") if name in train["inputs"]}
    source_id = _linked_id(inputs.get("data"))
    source = {} if source_id is None else graph.get(source_id, {})
    if source.get("class_type") == _ENCODE and "clip" in source["inputs"]:
        # Encoding a dataset can take an hour, and with the CLIP the check makes a sample of its own.
        del inputs["data"]
        inputs["clip"] = source["inputs"]["clip"]
    return {"class_type": CHECK, "inputs": inputs}


def _with_dependencies(graph: Graph, node_ids: list[str]) -> Graph:
    """These nodes, and all that their inputs come from."""
    found: Graph = {}
    pending = list(node_ids)
    while pending:
        node_id = pending.pop()
        if node_id not in graph or node_id in found:
            continue
        found[node_id] = graph[node_id]
        for value in graph[node_id]["inputs"].values():
            source_id = _linked_id(value)
            if source_id is not None:
                pending.append(source_id)
    return found


def override(graph: Graph, change: str, inputs_of: Callable[[str], Mapping[str, object]]) -> None:
    """Apply one `--set [node.]input=value` to the graph. `inputs_of` gives a node class's input types by name.

    `node` is a node's id, title or class. Without it, the input is Train LoRA's, or else the only one of its name.
    """
    target, equals, text = change.partition("=")
    if not equals:
        raise ValueError(f"--set {change} has no value. Write --set steps=2000.")
    label, _, name = target.rpartition(".")

    matches = [
        node_id
        for node_id, node in graph.items()
        if name in inputs_of(node["class_type"]) and _answers_to(label, node_id, node)
    ]
    if not matches:
        raise ValueError(f"--set {target}: no node of the workflow has that input.")
    trainers = [node_id for node_id in matches if graph[node_id]["class_type"] == TRAIN]
    if len(matches) > 1 and not trainers:
        choices = ", ".join(f"{node_id}.{name}" for node_id in matches)
        raise ValueError(f"--set {target} is ambiguous. Write one of: {choices}.")

    for node_id in trainers or matches:
        node = graph[node_id]
        input_type = inputs_of(node["class_type"])[name]
        node["inputs"][name] = _parse(text, input_type, target)


def _answers_to(label: str, node_id: str, node: Node) -> bool:
    title = node.get("_meta", {}).get("title")
    return label in ("", node_id, node["class_type"], title)


def _parse(text: str, input_type: object, target: str) -> bool | int | float | str:
    try:
        match input_type:
            case "BOOLEAN":
                return {"true": True, "false": False}[text.lower()]
            case "INT":
                return int(text)
            case "FLOAT":
                return float(text)
            case _:
                return text
    except (KeyError, ValueError):
        raise ValueError(f"--set {target} takes a value of type {input_type}, and not {text!r}.") from None
