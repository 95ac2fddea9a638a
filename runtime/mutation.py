"""Exact gradients for models that overwrite their activations.

ComfyUI's models write `x += ...` into tensors that autograd has saved for backward. Inside
`guarded()`, a saved tensor is copied at the moment that something is about to overwrite it, so
only what really changes is copied. A write that gets past the guard stops the run in backward.
"""

import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks
from torch.overrides import TorchFunctionMode

from .tree import map_leaves

_WRITING_OPERATORS = {"__setitem__", "__ipow__", "__ifloordiv__", "__imod__", "__iand__", "__ior__"}
unwatched = torch._C.DisableTorchFunction  # for code that overwrites nothing saved: the guard slows every call


class Kept:
    """The value that a tensor had when it was kept."""

    __slots__ = ("__weakref__", "_tensor", "_version")

    def __init__(self, tensor: Tensor) -> None:
        self._tensor = tensor.detach()
        self._version = tensor._version

    def copy_out(self) -> None:
        self._tensor = self.value().clone()
        self._version = self._tensor._version

    def value(self) -> Tensor:
        if self._tensor._version != self._version:
            raise RuntimeError(
                "This model overwrote an activation in a way that Graft cannot follow, so its gradients "
                "would be wrong. Remove custom nodes that patch the MODEL, and train again."
            )
        return self._tensor


class MutationGuard(TorchFunctionMode):
    """Sees every torch call, and moves kept tensors out of the way of those that write in place."""

    def __init__(self) -> None:
        super().__init__()
        self._kept: defaultdict[int, list[weakref.ref[Kept]]] = defaultdict(list)
        self._writing: int | None = None

    def keep(self, tensor: Tensor) -> Kept:
        kept = Kept(tensor)
        memory = id(tensor.untyped_storage())
        if memory == self._writing:  # `x[:4] *= x[4:]` saves the very memory that it writes
            kept.copy_out()
        else:
            self._kept[memory].append(weakref.ref(kept))
        return kept

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if kwargs.get("out") is not None and _needs_gradient(args, kwargs):
            return self._differentiable_out(func, args, kwargs)
        if args and (writes_first_argument(func.__name__) or kwargs.get("inplace")):
            target = args[0]
        else:
            target = kwargs.get("out")
        if not isinstance(target, Tensor):
            return func(*args, **kwargs)

        memory = id(target.untyped_storage())
        for reference in self._kept.pop(memory, ()):
            if (kept := reference()) is not None:
                kept.copy_out()
        self._writing = memory
        try:
            return func(*args, **kwargs)
        finally:
            self._writing = None

    def _differentiable_out(self, func: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        """Autograd refuses `f(..., out=x)`, and takes `x.copy_(f(...))`."""
        out = kwargs["out"]
        made = func(*args, **{name: value for name, value in kwargs.items() if name != "out"})
        for target, value in [(out, made)] if isinstance(out, Tensor) else zip(out, made, strict=True):
            if not target.numel():  # PyTorch gives an empty `out` the result's shape
                target.resize_(value.shape)
            self.__torch_function__(Tensor.copy_, (), (target, value))
        return out


def _needs_gradient(*arguments: Any) -> bool:
    tensors: list[Tensor] = []
    map_leaves(arguments, Tensor, tensors.append)
    return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)


@cache
def writes_first_argument(name: str) -> bool:
    name = name.partition(".")[0]  # `x += y` arrives as `add_`, and an overload as `add_.Tensor`
    return name in _WRITING_OPERATORS or (name.endswith("_") and not name.endswith("__"))


@contextmanager
def guarded() -> Iterator[MutationGuard]:
    """Run a forward pass so that its backward pass is exact."""
    guard = MutationGuard()
    with guard, saved_tensors_hooks(guard.keep, Kept.value):
        yield guard
