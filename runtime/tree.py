"""Reaches the tensors that ComfyUI hides in lists, dicts and dataclasses."""

import copy
from collections import OrderedDict, defaultdict
from collections.abc import Callable
from dataclasses import is_dataclass
from typing import Any


def _dict_like(template: dict[Any, Any], items: dict[Any, Any]) -> dict[Any, Any]:
    """Made without the class's own methods, which a read-only dict such as diffusers' config turns into errors."""
    if type(template) is dict:
        return items
    base: Any = OrderedDict if isinstance(template, OrderedDict) else dict
    result = base.__new__(type(template))
    for key, item in items.items():
        base.__setitem__(result, key, item)
    getattr(result, "__dict__", {}).update(getattr(template, "__dict__", {}))
    if isinstance(template, defaultdict):
        result.default_factory = template.default_factory
    return result


def map_leaves(value: Any, kind: Any, function: Callable[[Any], Any]) -> Any:
    """A copy of `value`'s containers, with `function` applied to everything of this `kind` in them."""
    if isinstance(value, kind):
        return function(value)
    if isinstance(value, dict):
        return _dict_like(value, {key: map_leaves(item, kind, function) for key, item in value.items()})
    if type(value) in (list, tuple, set):
        return type(value)(map_leaves(item, kind, function) for item in value)
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make(map_leaves(item, kind, function) for item in value)
    if is_dataclass(value) and not isinstance(value, type) and hasattr(value, "__dict__"):
        holder = copy.copy(value)
        vars(holder).update(map_leaves(vars(value), kind, function))
        return holder
    return value
