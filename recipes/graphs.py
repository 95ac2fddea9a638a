"""Graphs in ComfyUI's API format: nodes by key, whose inputs are values or links."""

from typing import Any

type Node = dict[str, Any]
type Graph = dict[str, Node]
type Link = list[str | int]  # a node's key, and the number of one of its outputs


def node(kind: str, /, **inputs: Any) -> Node:
    return {"class_type": kind, "inputs": inputs}
