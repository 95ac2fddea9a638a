"""Reaches the tensors that ComfyUI hides in lists, dicts and dataclasses."""

import copy
from collections.abc import Callable
from dataclasses import is_dataclass
from typing import Any


def map_leaves(value: Any, kind: Any, function: Callable[[Any], Any]) -> Any:
    """A copy of `value`'s containers, with `function` applied to everything of this `kind` in them."""
    if isinstance(value, kind):
        return function(value)
    if isinstance(value, dict):
        result = copy.copy(value)
        result.update((key, map_leaves(item, kind, function)) for key, item in value.items())
        return result
    if type(value) in (list, tuple, set):
        return type(value)(map_leaves(item, kind, function) for item in value)
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make(map_leaves(item, kind, function) for item in value)
    if is_dataclass(value) and not isinstance(value, type) and hasattr(value, "__dict__"):
        holder = copy.copy(value)
        vars(holder).update(map_leaves(vars(value), kind, function))
        return holder
    return value
