"""Carries out a memory plan."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import nn

from ..runtime.compiler import Compiler
from ..runtime.layers import FrozenLayer
from ..runtime.mutation import MutationGuard, guarded
from .plan import Keep, Plan
from .recompute import Recomputation
from .stream import Streamer


class Executor:
    """Takes over the blocks of a private network. At first it streams all that it can."""

    def __init__(
        self, blocks: Mapping[str, nn.Module], layers: Mapping[str, FrozenLayer], device: torch.device
    ) -> None:
        self.blocks, self._layers, self._device = blocks, layers, device
        self.compiler: Compiler | None = None
        self.plan = Plan()
        self.streamer = Streamer(layers, blocks, device)
        self.recomputation: Callable[[str, Callable[..., Any], MutationGuard, Keep], Recomputation]
        self.recomputation = lambda name, *arguments: Recomputation(*arguments)
        self._guard: MutationGuard | None = None
        for name, block in blocks.items():
            block.forward = partial(self._run, name, block.forward)
        self.adopt(Plan(streamed=frozenset(self.streamer.sizes)))

    def tightest(self) -> Plan:
        return Plan(dict.fromkeys(self.blocks, Keep.NOTHING), frozenset(self.streamer.sizes))

    def repack(self) -> None:
        """After the layers' stored form has changed."""
        self.streamer.close()
        self.streamer = Streamer(self._layers, self.blocks, self._device)
        self.adopt(Plan(streamed=frozenset(self.streamer.sizes)))

    def use_cuda_graphs(self, compute: torch.dtype) -> None:
        """A replayed graph runs no Python, so it has to see the weights themselves, all resident."""
        assert self.compiler
        self.compiler.cuda_graphs = True
        for layer in self._layers.values():
            layer.expose(compute)

    def run_eagerly(self) -> None:
        for layer in self._layers.values():
            layer.exposed = None
        if self.compiler:
            self.compiler.close()
        self.compiler = None

    @contextmanager
    def uncompiled(self) -> Iterator[None]:
        compiler, self.compiler = self.compiler, None
        try:
            yield
        finally:
            self.compiler = compiler

    def close(self) -> None:
        self.run_eagerly()
        self.streamer.close()

    def adopt(self, plan: Plan) -> None:
        if self.compiler and self.compiler.cuda_graphs and plan != self.plan:
            self.run_eagerly()
        self.plan = plan
        self.streamer.arrange(plan.streamed)

    @contextmanager
    def forward_pass(self, *others: "Executor") -> Iterator[None]:
        """Wraps every forward pass that a backward pass will follow, also through other executors' networks."""
        if self.compiler and self.compiler.cuda_graphs:
            torch.compiler.cudagraph_mark_step_begin()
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
        if (guard := self._guard) is None or not torch.is_grad_enabled():
            return forward(*args, **kwargs)

        def planned(function: Callable[..., Any]) -> Callable[..., Any]:
            return function if keep == Keep.EVERYTHING else self.recomputation(name, function, guard, keep)

        compiled = self.compiler and self.compiler.run(name, forward, planned, args, kwargs)
        return compiled[0] if compiled else planned(forward)(*args, **kwargs)
