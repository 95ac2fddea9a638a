"""Runs a network's blocks as an `ExecutionPlan` says."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

import torch
from torch import nn

from ..runtime.compiler import Compiler, Forward, NotCompiled
from ..runtime.formats import FrozenWeight
from ..runtime.formats.int8_matmul import Int8Kernels, Int8MatmulWeight
from ..runtime.formats.precomputed import OutputTable
from ..runtime.layers import FrozenLayer
from ..runtime.mutation import MutationGuard, guarded
from .blocks import entry_points
from .plan import ExecutionPlan, Keep, MemoryPlan
from .recompute import Recomputation
from .stream import Streamer

type Recompute = Callable[[str, Forward, MutationGuard, Keep, float], Recomputation]  # the first is the block's name


def _recompute(name: str, forward: Forward, guard: MutationGuard, keep: Keep, tail: float) -> Recomputation:
    return Recomputation(forward, guard, keep, tail)


class Executor:
    """Takes over the `forward` of each block of a private network. Its first plan streams all that can be."""

    def __init__(
        self,
        blocks: Mapping[str, nn.Module],
        layers: Mapping[str, FrozenLayer],
        device: torch.device,
        dtype: torch.dtype = torch.float32,
        generalise_argument: Callable[[object], object] = lambda argument: argument,
        int8_kernels: Int8Kernels | None = None,
    ) -> None:
        """`generalise_argument` strips what tells blocks apart from an argument, so that they can share a graph."""
        self.blocks = blocks
        self._layers = layers
        self._device = device
        self._dtype = dtype
        self._generalise_argument = generalise_argument
        self._int8_kernels = int8_kernels

        self.output_table = OutputTable(device)
        self.streamer = Streamer(layers, blocks, device)
        self.plan = ExecutionPlan(MemoryPlan(streamed=frozenset(self.streamer.sizes)))
        self.streamer.stream_only(self.plan.memory.streamed)
        self.compiler: Compiler | None = None  # while the plan says `compiled`

        # Each of these is changed only inside one of the context managers below.
        self._guard: MutationGuard | None = None
        self._plan_of_pass = MemoryPlan()
        self._recompute: Recompute = _recompute
        self._force_eager = False

        for name, block in blocks.items():
            for method in entry_points(block):
                setattr(block, method, partial(self._run_block, name, getattr(block, method)))

    def follow(self, plan: ExecutionPlan) -> None:
        """The way to change anything about how blocks run."""
        self._multiply_in_int8(plan.eight_bit or ())
        if plan.compiled and self.compiler is None:
            self.compiler = Compiler(self.blocks, plan.dynamic_shapes)
        elif not plan.compiled:
            self._close_compiler()
        self.plan = plan
        self.streamer.stream_only(plan.memory.streamed, plan.memory.buffers)

    def follow_memory_plan(self, memory: MemoryPlan) -> None:
        self.follow(replace(self.plan, memory=memory))

    def tightest_memory_plan(self) -> MemoryPlan:
        keep = dict.fromkeys(self.blocks, Keep.NOTHING)
        return MemoryPlan(keep, frozenset(self.streamer.sizes), buffers=self.plan.memory.buffers)

    def in_int8(self, weight: FrozenWeight) -> Int8MatmulWeight:
        assert self._int8_kernels is not None
        return Int8MatmulWeight(weight, self._int8_kernels, self._device, self._dtype)

    def allow_precomputing(self, paths: Collection[str]) -> None:
        """From now on, a plan can stream these layers apart from their blocks. It starts as the tightest."""
        layers = {path: self._layers[path] for path in paths}
        self._replace_weights({path: self.output_table.add(layer.weight, layer.bias) for path, layer in layers.items()})
        self.follow_memory_plan(self.tightest_memory_plan())

    @property
    def precomputes(self) -> bool:
        """Whether the plan counts on `output_table` being filled."""
        return self.output_table.is_trusted and any(name not in self.blocks for name in self.plan.memory.streamed)

    def close(self) -> None:
        self._close_compiler()
        self.output_table.release()
        self.streamer.close()

    @contextmanager
    def forward_pass(self, *others: "Executor", size: float = math.inf) -> Iterator[None]:
        """Wraps each forward pass that a backward pass will follow. It may run through other executors' networks.

        `size` is that of its largest sample.
        """
        executors = self, *others
        try:
            with guarded() as guard:
                for executor in executors:
                    executor._guard = guard
                    executor._plan_of_pass = executor.plan.memory.for_size(size)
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
        keep = self._plan_of_pass.keep.get(name, Keep.EVERYTHING)
        tail = self._plan_of_pass.tails.get(name, 0)

        def as_planned(function: Forward) -> Forward:
            return function if keep == Keep.EVERYTHING else self._recompute(name, function, guard, keep, tail)

        if self.compiler and not self._force_eager:
            general_args = tuple(map(self._generalise_argument, args))
            general_kwargs = {key: self._generalise_argument(value) for key, value in kwargs.items()}
            with suppress(NotCompiled):
                return self.compiler.run(name, forward, as_planned, general_args, general_kwargs)
        return as_planned(forward)(*args, **kwargs)

    def _multiply_in_int8(self, paths: Collection[str]) -> None:
        """These layers, and no others."""
        changes: dict[str, FrozenWeight] = {}
        for path, layer in self._layers.items():
            if not isinstance(layer.weight, Int8MatmulWeight):
                if path in paths:
                    changes[path] = self.in_int8(layer.weight)
            elif path not in paths:
                changes[path] = layer.weight.source
        if changes:
            self._replace_weights(changes)

    def _replace_weights(self, weights: Mapping[str, FrozenWeight]) -> None:
        self.streamer.close()  # the blocks will have other sizes
        for path, weight in weights.items():
            self._layers[path].weight.unload()
            self._layers[path].weight = weight
        self.streamer = Streamer(self._layers, self.blocks, self._device)

    def _close_compiler(self) -> None:
        if self.compiler:
            self.compiler.close()
        self.compiler = None
