"""Carries out a memory plan."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import nn

from .frozen import FrozenLayer
from .mutation import MutationGuard, guarded
from .plan import Keep, Plan
from .recompute import Recomputation
from .stream import Streamer


class Executor:
    """Takes over the blocks of a private network. At first it streams all that it can."""

    def __init__(
        self, blocks: Mapping[str, nn.Module], layers: Mapping[str, FrozenLayer], device: torch.device
    ) -> None:
        self.blocks = blocks
        self.streamer = Streamer(layers, blocks, device)
        self.recomputation: Callable[[str, Callable[..., Any], MutationGuard, Keep], Recomputation]
        self.recomputation = lambda name, *arguments: Recomputation(*arguments)
        self._guard: MutationGuard | None = None
        for name, block in blocks.items():
            block.forward = partial(self._run, name, block.forward)
        self.adopt(Plan(streamed=frozenset(self.streamer.sizes)))

    def adopt(self, plan: Plan) -> None:
        self.plan = plan
        self.streamer.arrange(plan.streamed)

    @contextmanager
    def forward_pass(self, *others: "Executor") -> Iterator[None]:
        """Wraps every forward pass that a backward pass will follow, also through other executors' networks."""
        try:
            with guarded() as guard:
                for executor in (self, *others):
                    executor._guard = guard
                yield
        finally:
            for executor in (self, *others):
                executor._guard = None

    def _run(self, name: str, forward: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        keep = self.plan.keep.get(name, Keep.EVERYTHING)
        if self._guard is None or keep == Keep.EVERYTHING or not torch.is_grad_enabled():
            return forward(*args, **kwargs)
        return self.recomputation(name, forward, self._guard, keep)(*args, **kwargs)
