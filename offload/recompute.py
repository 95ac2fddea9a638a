"""Gradient checkpointing: runs a block again in backward instead of keeping its activations.

`torch.utils.checkpoint` will not do: it keeps a block's inputs by reference, ComfyUI's blocks overwrite them, and it
switches off the check that would say so.
"""

from collections import deque
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks
from torch.overrides import TorchFunctionMode

from ..runtime.compiler import Forward
from ..runtime.mutation import MutationGuard, SavedTensor
from ..runtime.rerun import stopping_when
from ..runtime.tree import largest_bytes, map_leaves
from .plan import Keep

_LEAST_TAIL = 1 / 64  # of a block's largest input. It has room for gates, and is too little to plan for.


class _AllCollected(BaseException):
    """Ends a block's second run. It is no `Exception`, which a model might catch."""


class ReplaceAttention(TorchFunctionMode):
    """Calls `function` wherever the model calls `scaled_dot_product_attention`."""

    def __init__(self, function: Callable[..., Tensor]) -> None:
        super().__init__()
        self._function = function

    def __torch_function__(
        self, func: Forward, types: object, args: tuple[object, ...] = (), kwargs: dict[str, object] | None = None
    ) -> object:
        if func is F.scaled_dot_product_attention:
            func = self._function
        return func(*args, **kwargs or {})


class _AsNonLeaf(torch.autograd.Function):
    """The same memory as a tensor that needs a gradient. Unlike a leaf, it may be overwritten."""

    @staticmethod
    def forward(ctx: object, leaf: Tensor) -> Tensor:
        return leaf.detach()


@dataclass(frozen=True, slots=True)
class _KeptTensor:
    """A tensor that the block's second run starts from."""

    saved: SavedTensor
    device: torch.device
    requires_grad: bool

    def restore(self) -> Tensor:
        tensor = self.saved.value().to(self.device).detach()
        return _AsNonLeaf.apply(tensor.requires_grad_()) if self.requires_grad else tensor


@dataclass(frozen=True, slots=True)
class _KeptAttention:
    output: _KeptTensor
    dropped_arguments: list[int]  # the positions of those that attention saved for backward


class Recomputation:
    """One call of a block. Autograd's graph is the real one; only what that saves is dropped and made again.

    The block's tail, the last few small tensors that it saves, is kept all the same, and the second run ends before it.
    That spares the block's last product, whose output is only scaled and added.
    """

    def __init__(self, forward: Forward, guard: MutationGuard, keep: Keep, tail_bytes: float = 0) -> None:
        self._forward = forward
        self._guard = guard
        self._keep = keep
        self._tail_room = tail_bytes

        # From the forward pass.
        self._inputs: object = None
        self._dropped_shapes: list[torch.Size] = []
        self._tail: dict[int, SavedTensor] = {}  # by index
        self._tail_sizes: deque[int] = deque()
        self._attentions: deque[_KeptAttention] = deque()

        # From the second run.
        self._collected: list[SavedTensor] = []  # so far, while that is under way
        self._recomputed: dict[int, SavedTensor] | None = None  # by index, until backward has used each

    def __call__(self, *args: object, **kwargs: object) -> object:
        self._inputs = map_leaves((args, kwargs), Tensor, self._keep_input)
        self._tail_room = max(self._tail_room, _LEAST_TAIL * largest_bytes((args, kwargs)))
        with saved_tensors_hooks(self._drop, self._unpack), self._attention_as(self._attend_and_keep):
            return self._forward(*args, **kwargs)

    def _keep_input(self, tensor: Tensor) -> Tensor | _KeptTensor:
        if tensor.is_inference():  # cannot be overwritten here
            return tensor
        # A leaf, such as positions or an adapter, lives on anyway: offloading it would free nothing.
        offload = self._keep == Keep.NOTHING and not tensor.is_leaf and not tensor.is_cpu
        saved = SavedTensor(tensor.detach().cpu()) if offload else self._guard.save(tensor)
        return _KeptTensor(saved, tensor.device, tensor.requires_grad)

    def _attention_as(self, function: Callable[..., Tensor]) -> AbstractContextManager[object]:
        return ReplaceAttention(function) if self._keep == Keep.ATTENTION else nullcontext()

    def _attend_and_keep(self, *args: Any, **kwargs: Any) -> Tensor:
        """Drops what attention saves of its own arguments, and keeps what it has computed."""
        positions = {id(value): position for position, value in enumerate([*args, *kwargs.values()])}
        dropped_arguments: list[int] = []

        def pack(tensor: Tensor) -> SavedTensor | int:
            if id(tensor) not in positions:
                return self._guard.save(tensor)
            dropped_arguments.append(positions[id(tensor)])
            return self._drop(tensor)

        with saved_tensors_hooks(pack, self._unpack):
            output = F.scaled_dot_product_attention(*args, **kwargs)
        kept = _KeptTensor(self._guard.save(output), output.device, output.requires_grad)
        self._attentions.append(_KeptAttention(kept, dropped_arguments))
        return output

    def _drop(self, tensor: Tensor) -> int:
        """Autograd saves the returned index in the tensor's place."""
        index = len(self._dropped_shapes)
        self._dropped_shapes.append(tensor.shape)
        if index > 0:  # so that there is always a second run, for the profiler to measure
            self._tail[index] = self._guard.save(tensor)
            self._tail_sizes.append(tensor.untyped_storage().nbytes())
        while sum(self._tail_sizes) > self._tail_room:
            del self._tail[next(iter(self._tail))]
            self._tail_sizes.popleft()
        return index

    def _unpack(self, packed: SavedTensor | int) -> Tensor:
        if isinstance(packed, SavedTensor):
            return packed.value()
        if packed in self._tail:
            return self._tail[packed].value()
        if self._recomputed is None:
            self._recomputed = dict(enumerate(self._run_again()))
        return self._recomputed.pop(packed).value()

    def _run_again(self) -> list[SavedTensor]:
        """What the forward pass dropped, in the same order."""
        collected = self._collected
        wanted = self._dropped_shapes[: len(self._dropped_shapes) - len(self._tail)]

        def collect(tensor: Tensor) -> None:
            collected.append(self._guard.save(tensor))
            if len(collected) == len(wanted):
                raise _AllCollected

        def replay_attention(*args: Tensor, **kwargs: Tensor) -> Tensor:
            attention = self._attentions.popleft()
            arguments = [*args, *kwargs.values()]
            for position in attention.dropped_arguments:
                collect(arguments[position])
            return attention.output.restore()

        with torch.enable_grad():
            args, kwargs = map_leaves(self._inputs, _KeptTensor, _KeptTensor.restore)
            self._inputs = None
            collecting = saved_tensors_hooks(collect, lambda nothing: nothing)  # this graph is never run backward
            stopping = stopping_when(lambda count: len(collected) + count >= len(wanted))
            with suppress(_AllCollected), self._guard, collecting, stopping, self._attention_as(replay_attention):
                self._forward(*args, **kwargs)
        self._collected = []
        if [saved.value().shape for saved in collected] != wanted:
            raise RuntimeError(
                "A block of this model did something else when Graft ran it again to save memory, so its "
                "gradients would be wrong. Remove custom nodes that patch the MODEL, and train again."
            )
        return collected
