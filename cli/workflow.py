"""Reads an API-format workflow, and changes its inputs."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

type Graph = dict[str, dict[str, Any]]
TRAIN, CHECK = "GraftTrainLora", "GraftCheckInstallation"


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


def _is_link(value: Any) -> bool:
    return isinstance(value, list) and len(value) == 2 and isinstance(value[0], str)


def _feeding(graph: Graph, keys: list[str]) -> Graph:
    """These nodes, and all that they need."""
    found: Graph = {}
    while keys:
        if (key := keys.pop()) in graph and key not in found:
            found[key] = graph[key]
            keys += [value[0] for value in graph[key]["inputs"].values() if _is_link(value)]
    return found


def checking(graph: Graph) -> Graph:
    """A workflow that checks each MODEL that this one trains. For an empty one, it checks the practice model."""
    if not graph:
        return {"check": {"class_type": CHECK, "inputs": {}}}
    checks = {key: node for key, node in graph.items() if node["class_type"] == CHECK}
    for key, node in graph.items():
        if node["class_type"] == TRAIN:
            inputs = {name: node["inputs"][name] for name in ("model", "data") if name in node["inputs"]}
            source = graph.get(inputs["data"][0], {}) if _is_link(inputs.get("data")) else {}
            if source.get("class_type") == "GraftEncodeDataset" and "clip" in source["inputs"]:
                del inputs["data"]  # encoding a dataset can take an hour
                inputs["clip"] = source["inputs"]["clip"]
            checks[key] = {"class_type": CHECK, "inputs": inputs}
    if not checks:
        raise ValueError("The workflow has no Train LoRA or Check Installation node, so it names no MODEL to check.")
    return _feeding(graph | checks, list(checks))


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
