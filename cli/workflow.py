"""Reads an API-format workflow, and changes its inputs."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

Graph = dict[str, dict[str, Any]]
TRAIN = "GraftTrainLora"


def read(path: Path) -> Graph:
    try:
        graph = json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is not JSON: {error}.") from None
    nodes = graph.values() if isinstance(graph, dict) else ()
    if not nodes or not all(
        isinstance(n, dict) and "class_type" in n and isinstance(n.get("inputs"), dict) for n in nodes
    ):
        raise ValueError(f"{path} is not in API format. In the editor, save it with File > Export (API).")
    return graph


def _value(text: str, kind: Any, name: str) -> Any:
    try:
        if kind == "BOOLEAN":
            return {"true": True, "false": False}[text.lower()]
        return {"INT": int, "FLOAT": float}.get(str(kind), str)(text)
    except (KeyError, ValueError):
        raise ValueError(f"--set {name} takes a value of type {kind}, and not {text!r}.") from None


def override(graph: Graph, change: str, inputs_of: Callable[[str], Mapping[str, Any]]) -> None:
    """`input=value` means Train LoRA's input, or the only one of that name. A node's id, title or class can lead."""
    target, equals, text = change.partition("=")
    owner, _, name = target.rpartition(".")
    if not equals:
        raise ValueError(f"--set {change} has no value. Write --set steps=2000.")
    found = [
        key
        for key, node in graph.items()
        if name in inputs_of(node["class_type"])
        and owner in ("", key, node["class_type"], node.get("_meta", {}).get("title"))
    ]
    trainers = [key for key in found if graph[key]["class_type"] == TRAIN]
    if not found:
        raise ValueError(f"--set {target}: no node of the workflow has that input.")
    if len(found) > 1 and not trainers:
        raise ValueError(f"--set {target} is ambiguous. Write one of: {', '.join(f'{key}.{name}' for key in found)}.")
    for key in trainers or found:
        graph[key]["inputs"][name] = _value(text, inputs_of(graph[key]["class_type"])[name], target)
