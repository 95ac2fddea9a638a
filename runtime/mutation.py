"""Exact gradients for models that overwrite their activations.

ComfyUI's models write `x += ...` into tensors that autograd has saved for backward. Inside `guarded()`, a saved
tensor is copied at the moment that something is about to overwrite it, so only what really changes is copied. A write
that gets past the guard stops the run in backward.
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

from .tree import tensors_in

_WRITING_OPERATORS = {"__setitem__", "__ipow__", "__ifloordiv__", "__imod__", "__iand__", "__ior__"}

# The guard slows every torch call. Code that overwrites nothing saved can run in `with unguarded():`.
unguarded = torch._C.DisableTorchFunction


class SavedTensor:
    """The value that a tensor had when it was saved. It shares the tensor's memory until `copy_out`."""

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
    """Sees every torch call, and copies saved tensors out of the way of the calls that write in place."""

    def __init__(self) -> None:
        super().__init__()
        self._saved: defaultdict[int, list[weakref.ref[SavedTensor]]] = defaultdict(list)  # by their storage's id
        self._storage_being_written: int | None = None

    def save(self, tensor: Tensor) -> SavedTensor:
        saved = SavedTensor(tensor)
        storage = id(tensor.untyped_storage())
        if storage == self._storage_being_written:  # `x[:4] *= x[4:]` saves the very memory that it writes
            saved.copy_out()
        else:
            self._saved[storage].append(weakref.ref(saved))
        return saved

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> object:
        kwargs = kwargs or {}
        target = kwargs.get("out")
        if target is not None and _needs_gradient(args, kwargs):
            return self._differentiable_out(func, args, kwargs)
        if args and (writes_first_argument(func.__name__) or kwargs.get("inplace")):
            target = args[0]
        if not isinstance(target, Tensor):
            return func(*args, **kwargs)

        storage = id(target.untyped_storage())
        for reference in self._saved.pop(storage, ()):
            saved = reference()
            if saved is not None:
                saved.copy_out()
        self._storage_being_written = storage
        try:
            return func(*args, **kwargs)
        finally:
            self._storage_being_written = None

    def _differentiable_out(self, func: Callable[..., Any], args: tuple[object, ...], kwargs: dict[str, Any]) -> object:
        """Autograd refuses `f(..., out=x)`, but takes `x.copy_(f(...))`."""
        kwargs = dict(kwargs)
        out = kwargs.pop("out")
        result = func(*args, **kwargs)
        pairs = [(out, result)] if isinstance(out, Tensor) else zip(out, result, strict=True)
        for target, value in pairs:
            if target.numel() == 0:  # PyTorch gives an empty `out` the result's shape
                target.resize_(value.shape)
            self.__torch_function__(Tensor.copy_, (), (target, value))
        return out


def _needs_gradient(*arguments: object) -> bool:
    return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors_in(arguments))


@cache
def writes_first_argument(name: str) -> bool:
    """Whether the torch function of this name works in place."""
    name = name.partition(".")[0]  # `x += y` arrives as `add_`, and an overload as `add_.Tensor`
    return name in _WRITING_OPERATORS or (name.endswith("_") and not name.endswith("__"))


@contextmanager
def guarded() -> Iterator[MutationGuard]:
    """Wraps a forward pass, so that its backward pass is exact."""
    guard = MutationGuard()
    with guard, saved_tensors_hooks(guard.save, SavedTensor.value):
        yield guard
