"""Reaches the tensors that ComfyUI nests in lists, dicts and dataclasses."""

import copy
from collections import OrderedDict, defaultdict
from collections.abc import Callable
from dataclasses import is_dataclass
from typing import Any

from torch import Tensor


def map_leaves(value: Any, leaf_type: type | tuple[type, ...], function: Callable[..., object]) -> Any:
    """A copy of `value`'s containers, with `function` applied to everything of `leaf_type` in them."""
    if isinstance(value, leaf_type):
        return function(value)
    if isinstance(value, dict):
        return _dict_like(value, {key: map_leaves(item, leaf_type, function) for key, item in value.items()})
    if type(value) in (list, tuple, set):
        return type(value)(map_leaves(item, leaf_type, function) for item in value)
    if isinstance(value, tuple) and hasattr(value, "_make"):  # a named tuple
        return value._make(map_leaves(item, leaf_type, function) for item in value)
    if is_dataclass(value) and not isinstance(value, type) and hasattr(value, "__dict__"):
        result = copy.copy(value)
        vars(result).update(map_leaves(vars(value), leaf_type, function))
        return result
    return value


def tensors_in(value: object) -> list[Tensor]:
    tensors: list[Tensor] = []
    map_leaves(value, Tensor, tensors.append)
    return tensors


def largest_bytes(value: object) -> int:
    """Of any tensor in it."""
    return max((tensor.nbytes for tensor in tensors_in(value)), default=0)


def _dict_like(template: dict[object, object], items: dict[object, object]) -> dict[object, object]:
    """`items` in the template's class. Its own methods are not called, since diffusers' read-only config raises."""
    if type(template) is dict:
        return items
    base: Any = OrderedDict if isinstance(template, OrderedDict) else dict
    result = base.__new__(type(template))
    for key, item in items.items():
        base.__setitem__(result, key, item)
    if hasattr(template, "__dict__"):
        vars(result).update(vars(template))
    if isinstance(template, defaultdict):
        result.default_factory = template.default_factory
    return result
