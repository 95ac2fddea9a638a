"""Runs a block again in backward instead of keeping its activations.

`torch.utils.checkpoint` will not do: it keeps a block's inputs by reference, ComfyUI's blocks
overwrite them, and it switches off the check that would say so.
"""

from collections import deque
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks
from torch.overrides import TorchFunctionMode

from ..runtime.mutation import Kept, MutationGuard
from ..runtime.tree import map_leaves
from .plan import Keep


@dataclass(frozen=True, slots=True)
class _Value:
    kept: Kept
    device: torch.device
    requires_grad: bool

    def restore(self) -> Tensor:
        tensor = self.kept.value().to(self.device).detach()
        return _Attach.apply(tensor.requires_grad_()) if self.requires_grad else tensor


class _Attach(torch.autograd.Function):
    """The same memory as a tensor that needs a gradient, and that may be overwritten as no leaf may."""

    @staticmethod
    def forward(ctx: Any, leaf: Tensor) -> Tensor:
        return leaf.detach()


class InsteadOfAttention(TorchFunctionMode):
    def __init__(self, function: Callable[..., Tensor]) -> None:
        super().__init__()
        self._function = function

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None) -> Any:
        return (self._function if func is F.scaled_dot_product_attention else func)(*args, **kwargs or {})


class Recomputation:
    """One call of a block. The graph is the real one; only what it saves is dropped and made again."""

    def __init__(self, forward: Callable[..., Any], guard: MutationGuard, keep: Keep) -> None:
        self._forward, self._guard, self._keep = forward, guard, keep
        self._shapes: list[torch.Size] = []
        self._made: list[Kept | None] | None = None
        self._collected: list[Kept] = []  # so far, while the block runs again
        self._attended: deque[tuple[list[int], _Value]] = deque()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        self._inputs = map_leaves((args, kwargs), Tensor, self._hold)
        with saved_tensors_hooks(self._drop, self._fetch), self._attention(self._attend):
            return self._forward(*args, **kwargs)

    def _hold(self, tensor: Tensor) -> Tensor | _Value:
        if tensor.is_inference():  # cannot be overwritten here
            return tensor
        # A leaf, such as positions or an adapter, lives on anyway: parking it would free nothing.
        parked = self._keep == Keep.NOTHING and not (tensor.is_leaf or tensor.is_cpu)
        kept = Kept(tensor.detach().cpu()) if parked else self._guard.keep(tensor)
        return _Value(kept, tensor.device, tensor.requires_grad)

    def _attention(self, function: Callable[..., Tensor]) -> AbstractContextManager[Any]:
        return InsteadOfAttention(function) if self._keep == Keep.ATTENTION else nullcontext()

    def _attend(self, *args: Any, **kwargs: Any) -> Tensor:
        """Drops what attention saves of its own inputs, and keeps what it computed."""
        positions = {id(value): position for position, value in enumerate([*args, *kwargs.values()])}
        dropped: list[int] = []

        def save(tensor: Tensor) -> Kept | int:
            if id(tensor) not in positions:
                return self._guard.keep(tensor)
            dropped.append(positions[id(tensor)])
            return self._drop(tensor)

        with saved_tensors_hooks(save, self._fetch):
            output = F.scaled_dot_product_attention(*args, **kwargs)
        self._attended.append((dropped, _Value(self._guard.keep(output), output.device, output.requires_grad)))
        return output

    def _drop(self, tensor: Tensor) -> int:
        self._shapes.append(tensor.shape)
        return len(self._shapes) - 1

    def _fetch(self, saved: Kept | int) -> Tensor:
        if isinstance(saved, Kept):
            return saved.value()
        if self._made is None:
            self._made = [*self._repeat()]
        kept, self._made[saved] = self._made[saved], None
        assert kept is not None
        return kept.value()

    def _repeat(self) -> list[Kept]:
        made = self._collected

        def collect(tensor: Tensor) -> None:
            made.append(self._guard.keep(tensor))

        def recall(*args: Any, **kwargs: Any) -> Tensor:
            dropped, output = self._attended.popleft()
            for position in dropped:
                collect([*args, *kwargs.values()][position])
            return output.restore()

        with torch.enable_grad():
            args, kwargs = map_leaves(self._inputs, _Value, _Value.restore)
            self._inputs = None
            with self._guard, saved_tensors_hooks(collect, lambda nothing: nothing), self._attention(recall):
                self._forward(*args, **kwargs)
        self._collected = []
        if [kept.value().shape for kept in made] != self._shapes:
            raise RuntimeError(
                "A block of this model did something else when Graft ran it again to save memory, so its "
                "gradients would be wrong. Remove custom nodes that patch the MODEL, and train again."
            )
        return made
