"""Hides frozen weights from the compiler.

Each method that reads a frozen weight is marked `@custom_op`. Eagerly, it is an ordinary method. In a compiled graph
it is one opaque operation that finds its object by a handle. So a graph never holds a weight, works whether that is
resident or streamed, and serves every block of a kind, since only the handles differ.
"""

import weakref
from collections.abc import Callable, Sequence
from functools import cache, wraps
from typing import Any, cast

import torch
from torch import Tensor

from .backends import backend_for

_OWNERS: weakref.WeakValueDictionary[int, "HasCustomOps"] = weakref.WeakValueDictionary()  # by their handle's value


class HasCustomOps:
    """The base of a class with `@custom_op` methods."""

    def __init__(self) -> None:
        self.handle = torch.tensor(id(self))  # a tensor, so that it is an input of the graph and not a constant in it
        _OWNERS[id(self)] = self


def custom_op[Method: Callable[..., Tensor]](
    output_shape: Callable[..., Sequence[int]], output_dtype: Callable[..., torch.dtype] | None = None
) -> Callable[[Method], Method]:
    """For a method of one or two tensors, which overwrites neither and returns a new one.

    `output_shape` and `output_dtype` take the method's own arguments. By default the dtype is the first tensor's.
    """

    def decorate(method: Method) -> Method:
        name = method.__name__

        @wraps(method)
        def call(self: HasCustomOps, x: Tensor, *more: Tensor | None) -> Tensor:
            if not torch.compiler.is_compiling():
                return method(self, x, *more)
            shape = list(output_shape(self, x, *more))
            dtype = output_dtype(self, x, *more) if output_dtype else x.dtype
            return torch.ops.graft.method(name, self.handle, x, more[0] if more else None, shape, dtype)

        return cast(Method, call)

    return decorate


def _call_method(name: str, handle: Tensor, x: Tensor, second: Tensor | None, *shape_and_dtype: object) -> Tensor:
    method = getattr(_OWNERS[int(handle)], name)
    result = method(x) if second is None else method(x, second)
    return result.contiguous()


def _fake_method(name: str, handle: Tensor, x: Tensor, second: Tensor | None, shape: Any, dtype: torch.dtype) -> Tensor:
    return x.new_empty(shape, dtype=dtype)


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return backend_for(x.device).linear(x, weight, bias)


def _fake_linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return x.new_empty(x.shape[0], weight.shape[0])


@cache  # which also keeps the library, and so the operations, alive
def register_custom_ops() -> torch.library.Library:
    """Registering is slow, so it waits until something is compiled."""
    # Not `torch.library.custom_op`, whose wrappers cost more for each call than a small layer does.
    library = torch.library.Library("graft", "DEF")

    library.define(
        "method(str name, Tensor handle, Tensor x, Tensor? second, SymInt[] shape, ScalarType dtype) -> Tensor"
    )
    library.impl("method", _call_method, "CompositeExplicitAutograd")
    torch.library.register_fake("graft::method", _fake_method)

    # For a backend whose `linear` the compiler should not replace with its own.
    library.define("linear(Tensor x, Tensor weight, Tensor? bias) -> Tensor")
    library.impl("linear", _linear, "CompositeExplicitAutograd")
    torch.library.register_fake("graft::linear", _fake_linear)
    return library
