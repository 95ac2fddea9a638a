"""Rewrites the in-place operations of a traced block, which autograd's tracing would refuse or lose."""

import operator
from collections.abc import Mapping

from torch import Tensor, UntypedStorage, fx

from .mutation import writes_first_argument

_OPERATORS: dict[object, str] = {
    operator.iadd: "add",
    operator.isub: "sub",
    operator.imul: "mul",
    operator.itruediv: "div",
}
_METHODS = {"add_", "sub_", "mul_", "div_", "addcmul_", "addmm_", "clamp_", "masked_fill_"}


def return_written_inputs(graph: fx.Graph) -> list[int]:
    """Has the graph write to copies of its inputs, and return those last. Gives the positions of these inputs."""
    inputs = graph.find_nodes(op="placeholder")
    (output,) = graph.find_nodes(op="output")
    written = {_written_storage(node) for node in graph.nodes} - {None}
    positions = [position for position, node in enumerate(inputs) if _storage(node) in written]
    for position in positions:
        original = inputs[position]
        with graph.inserting_after(inputs[-1]):
            copy = graph.call_method("clone", (original,))
        original.replace_all_uses_with(copy, lambda user, copy=copy: user is not copy)
        copy.meta["example_value"] = original.meta["example_value"]
        output.args = ((*output.args[0], copy),)
    return positions


def make_out_of_place(graph: fx.Graph) -> None:
    """Rewrites `x += y` as `x = x + y` wherever no other view of x's memory is read afterwards.

    Autograd's tracing would refuse to overwrite a saved tensor. What is left in place, it still checks.
    """
    positions = {node: index for index, node in enumerate(graph.nodes)}
    for node in list(graph.nodes):
        method = _out_of_place_method(node)
        if method is None:
            continue
        target = node.args[0]
        if not isinstance(target, fx.Node) or _storage(target) is None:
            continue
        here = positions[node]
        if _has_alias_in_use(target, here, positions):
            continue
        with graph.inserting_before(node):
            computed = graph.call_method(method, node.args, node.kwargs)
            result = graph.call_method("to", (computed, target.meta["example_value"].dtype))
        result.meta["example_value"] = node.meta["example_value"]
        positions[result] = here
        node.replace_all_uses_with(result)
        later_users = {user for user in target.users if positions.get(user, 0) > here}
        target.replace_all_uses_with(result, later_users.__contains__)
        graph.erase_node(node)
        del positions[node]


def _out_of_place_method(node: fx.Node) -> str | None:
    if node.target in _METHODS:
        return str(node.target).removesuffix("_")
    return _OPERATORS.get(node.target)


def _has_alias_in_use(target: fx.Node, here: int, positions: Mapping[fx.Node, int]) -> bool:
    """Whether another view of the target's memory is made before position `here`, and read after it."""
    storage = _storage(target)
    for other, position in positions.items():
        is_alias = position < here and other is not target and _storage(other) is storage
        if is_alias and any(positions.get(user, 0) > here for user in other.users):
            return True
    return False


def _storage(node: object) -> UntypedStorage | None:
    value = node.meta.get("example_value") if isinstance(node, fx.Node) else None
    return value.untyped_storage() if isinstance(value, Tensor) else None


def _written_storage(node: fx.Node) -> UntypedStorage | None:
    """The memory that this node overwrites, if any."""
    name = getattr(node.target, "__name__", str(node.target))
    is_operator = node.target in (*_OPERATORS, operator.setitem)
    in_place = is_operator or writes_first_argument(name) or node.kwargs.get("inplace")
    return _storage(node.args[0] if in_place and node.args else node.kwargs.get("out"))
