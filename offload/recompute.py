"""Runs a block again in backward instead of keeping its activations.

`torch.utils.checkpoint` will not do: it keeps a block's inputs by reference, ComfyUI's blocks
overwrite them, and it switches off the check that would say so.
"""

import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks

from .mutation import Kept, MutationGuard
from .tree import map_leaves


@dataclass(frozen=True, slots=True)
class _Input:
    kept: Kept
    requires_grad: bool


class _Attach(torch.autograd.Function):
    """The same memory as a tensor that needs a gradient, and that may be overwritten as no leaf may."""

    @staticmethod
    def forward(ctx: Any, leaf: Tensor) -> Tensor:
        return leaf.detach()


class Recomputation:
    """One call of a block. The graph is the real one; only what it saves is dropped and made again."""

    def __init__(self, forward: Callable[..., Any], guard: MutationGuard) -> None:
        self._forward, self._guard = forward, guard
        self._shapes: list[torch.Size] = []
        self._made: dict[int, Kept] | None = None
        self._seen: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()
        self.dropped_bytes = 0

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        def keep(tensor: Tensor) -> Tensor | _Input:
            if tensor.is_inference():  # cannot be overwritten here
                return tensor
            self._seen.add(tensor.untyped_storage())
            return _Input(self._guard.keep(tensor), tensor.requires_grad)

        self._inputs = map_leaves((args, kwargs), Tensor, keep)
        with saved_tensors_hooks(self._drop, self._fetch):
            return self._forward(*args, **kwargs)

    def _drop(self, tensor: Tensor) -> int:
        if (memory := tensor.untyped_storage()) not in self._seen:
            self._seen.add(memory)
            self.dropped_bytes += memory.nbytes()
        self._shapes.append(tensor.shape)
        return len(self._shapes) - 1

    def _fetch(self, index: int) -> Tensor:
        if self._made is None:
            self._made = self._repeat()
        return self._made.pop(index).value()

    def _repeat(self) -> dict[int, Kept]:
        made: list[Kept] = []
        shapes: list[torch.Size] = []

        def collect(tensor: Tensor) -> None:
            made.append(self._guard.keep(tensor))
            shapes.append(tensor.shape)

        def restore(input: _Input) -> Tensor:
            tensor = input.kept.value().detach()
            return _Attach.apply(tensor.requires_grad_()) if input.requires_grad else tensor

        with torch.enable_grad():
            args, kwargs = map_leaves(self._inputs, _Input, restore)
            self._inputs = None
            with self._guard, saved_tensors_hooks(collect, lambda nothing: nothing):
                self._forward(*args, **kwargs)
        if shapes != self._shapes:
            raise RuntimeError(
                "A block of this model did something else when Graft ran it again to save memory, so its "
                "gradients would be wrong. Remove custom nodes that patch the MODEL, and train again."
            )
        return dict(enumerate(made))
