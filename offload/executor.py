"""Runs a network's blocks as an `ExecutionPlan` says."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

import torch
from torch import nn

from ..runtime.compiler import Compiler, Forward, NotCompiled
from ..runtime.formats.eight_bit_matmul import EightBitMatmulWeight
from ..runtime.layers import FrozenLayer
from ..runtime.mutation import MutationGuard, guarded
from .plan import ExecutionPlan, Keep, MemoryPlan
from .recompute import Recomputation
from .stream import Streamer

type Recompute = Callable[[str, Forward, MutationGuard, Keep], Recomputation]  # the first is the block's name


def _recompute(name: str, forward: Forward, guard: MutationGuard, keep: Keep) -> Recomputation:
    return Recomputation(forward, guard, keep)


class Executor:
    """Takes over the `forward` of each block of a private network. Its first plan streams all that can be."""

    def __init__(
        self,
        blocks: Mapping[str, nn.Module],
        layers: Mapping[str, FrozenLayer],
        device: torch.device,
        dtype: torch.dtype = torch.float32,
        generalise_argument: Callable[[object], object] = lambda argument: argument,
    ) -> None:
        """`generalise_argument` strips what tells blocks apart from an argument, so that they can share a graph."""
        self.blocks = blocks
        self._layers = layers
        self._device = device
        self._dtype = dtype
        self._generalise_argument = generalise_argument

        self.streamer = Streamer(layers, blocks, device)
        self.plan = ExecutionPlan(MemoryPlan(streamed=frozenset(self.streamer.sizes)))
        self.streamer.stream_only(self.plan.memory.streamed)
        self.compiler: Compiler | None = None  # while the plan says `compiled`

        # Each of these is changed only inside one of the context managers below.
        self._guard: MutationGuard | None = None
        self._recompute: Recompute = _recompute
        self._force_eager = False

        for name, block in blocks.items():
            block.forward = partial(self._run_block, name, block.forward)

    def follow(self, plan: ExecutionPlan) -> None:
        """The way to change anything about how blocks run. A layer that multiplies in 8 bits cannot go back."""
        if plan.eight_bit and plan.eight_bit != self.plan.eight_bit:
            self._convert_to_8_bits(plan.eight_bit)
        if plan.compiled and self.compiler is None:
            self.compiler = Compiler(self.blocks, plan.dynamic_shapes)
        elif not plan.compiled:
            self._close_compiler()
        self.plan = plan
        self.streamer.stream_only(plan.memory.streamed)

    def follow_memory_plan(self, memory: MemoryPlan) -> None:
        self.follow(replace(self.plan, memory=memory))

    def tightest_memory_plan(self) -> MemoryPlan:
        return MemoryPlan(dict.fromkeys(self.blocks, Keep.NOTHING), frozenset(self.streamer.sizes))

    def close(self) -> None:
        self._close_compiler()
        self.streamer.close()

    @contextmanager
    def forward_pass(self, *others: "Executor") -> Iterator[None]:
        """Wraps each forward pass that a backward pass will follow. It may run through other executors' networks."""
        executors = self, *others
        try:
            with guarded() as guard:
                for executor in executors:
                    executor._guard = guard
                yield
        finally:
            for executor in executors:
                executor._guard = None

    @contextmanager
    def eagerly(self) -> Iterator[None]:
        """Runs the blocks uncompiled meanwhile, and keeps their graphs."""
        self._force_eager = True
        try:
            yield
        finally:
            self._force_eager = False

    @contextmanager
    def recomputing_with(self, recompute: Recompute) -> Iterator[None]:
        """For the profiler, which measures each block as it is recomputed."""
        self._recompute = recompute
        try:
            yield
        finally:
            self._recompute = _recompute

    def _run_block(self, name: str, forward: Forward, /, *args: object, **kwargs: object) -> object:
        guard = self._guard
        if guard is None or not torch.is_grad_enabled():  # no backward pass will follow
            return forward(*args, **kwargs)
        keep = self.plan.memory.keep.get(name, Keep.EVERYTHING)

        def as_planned(function: Forward) -> Forward:
            return function if keep == Keep.EVERYTHING else self._recompute(name, function, guard, keep)

        if self.compiler and not self._force_eager:
            general_args = tuple(map(self._generalise_argument, args))
            general_kwargs = {key: self._generalise_argument(value) for key, value in kwargs.items()}
            with suppress(NotCompiled):
                return self.compiler.run(name, forward, as_planned, general_args, general_kwargs)
        return as_planned(forward)(*args, **kwargs)

    def _convert_to_8_bits(self, code_dtypes: Mapping[str, torch.dtype]) -> None:
        for path, code_dtype in code_dtypes.items():
            layer = self._layers[path]
            converted = EightBitMatmulWeight.convert(layer.weight, code_dtype, self._dtype)
            layer.weight.unload()
            layer.weight = converted
        self.streamer.close()  # the blocks have other sizes now
        self.streamer = Streamer(self._layers, self.blocks, self._device)

    def _close_compiler(self) -> None:
        if self.compiler:
            self.compiler.close()
        self.compiler = None
