"""Rewrites the in-place operations of a traced block, which autograd's tracing would refuse or lose."""

import operator
from typing import Any

from torch import Tensor, fx

from .mutation import writes_first_argument

_OPERATORS = {operator.iadd: "add", operator.isub: "sub", operator.imul: "mul", operator.itruediv: "div"}
_METHODS = {"add_", "sub_", "mul_", "div_", "addcmul_", "addmm_", "clamp_", "masked_fill_"}


def _memory(node: Any) -> Any:
    value = node.meta.get("example_value") if isinstance(node, fx.Node) else None
    return value.untyped_storage() if isinstance(value, Tensor) else None


def _written(node: fx.Node) -> Any:
    """The memory that this node overwrites, if any."""
    name = getattr(node.target, "__name__", str(node.target))
    in_place = (
        node.target in (*_OPERATORS, operator.setitem) or writes_first_argument(name) or node.kwargs.get("inplace")
    )
    return _memory(node.args[0] if in_place and node.args else node.kwargs.get("out"))


def return_written_inputs(graph: fx.Graph) -> list[int]:
    """Has the graph write to copies of its inputs, and return those last. Gives the positions of these inputs."""
    inputs, (output,) = graph.find_nodes(op="placeholder"), graph.find_nodes(op="output")
    written = {_written(node) for node in graph.nodes} - {None}
    positions = [position for position, node in enumerate(inputs) if _memory(node) in written]
    for position in positions:
        original = inputs[position]
        with graph.inserting_after(inputs[-1]):
            copy = graph.call_method("clone", (original,))
        original.replace_all_uses_with(copy, lambda user, copy=copy: user is not copy)
        copy.meta["example_value"] = original.meta["example_value"]
        output.args = ((*output.args[0], copy),)
    return positions


def out_of_place(graph: fx.Graph) -> None:
    """Rewrites `x += y` wherever nothing else sees x's memory afterwards.

    Autograd's tracing would refuse to overwrite a saved tensor. What is left in place, it still checks.
    """
    position = {node: index for index, node in enumerate(graph.nodes)}
    for node in list(graph.nodes):
        method = _OPERATORS.get(node.target) or (node.target in _METHODS and str(node.target)[:-1])
        if not method or not isinstance(target := node.args[0], fx.Node) or (memory := _memory(target)) is None:
            continue
        here = position[node]
        sharing = [
            other for other in position if position[other] < here and other is not target and _memory(other) is memory
        ]
        if any(position.get(user, 0) > here for other in sharing for user in other.users):
            continue
        with graph.inserting_before(node):
            made = graph.call_method(method, node.args, node.kwargs)
            result = graph.call_method("to", (made, target.meta["example_value"].dtype))
        result.meta["example_value"], position[result] = node.meta["example_value"], here
        node.replace_all_uses_with(result)
        target.replace_all_uses_with(result, lambda user: position.get(user, 0) > here)  # noqa: B023
        graph.erase_node(node)
        del position[node]
