"""Measures what each block costs in bytes and seconds, from one step under the tightest plan."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn

from ..runtime.mutation import Kept, MutationGuard
from ..runtime.tree import map_leaves
from .executor import Executor
from .meter import Meter
from .plan import BlockCost, Costs, Keep
from .recompute import InsteadOfAttention, Recomputation
from .stream import SLOTS, Streamer


@dataclass
class _Tally:
    inputs: int = 0
    attention: int = 0
    everything: int = 0
    seconds: float = 0
    attention_seconds: float = 0
    peak: int = 0

    def cost(self, weights: int, seconds_a_byte: float, counted: bool) -> BlockCost:
        inputs = self.inputs if self.everything else 0  # a block with no backward pass lets go of them
        held = 0, inputs, inputs + self.attention, self.everything
        parking = 2 * inputs * seconds_a_byte
        seconds = self.seconds + parking, self.seconds, self.seconds - self.attention_seconds, 0
        # Without counters: a backward pass needs the block's activations and about as much again.
        return BlockCost(weights, held, seconds, self.peak if counted else 2 * self.everything)


def _bytes(tensors: Iterable[Tensor], shared: Iterable[Tensor] = ()) -> int:
    own = {tensor.untyped_storage() for tensor in tensors} - {tensor.untyped_storage() for tensor in shared}
    return sum(storage.nbytes() for storage in own)


def _place(tensor: Tensor) -> tuple[Any, ...]:
    return tensor.untyped_storage(), tensor.storage_offset(), tensor.shape, tensor.stride()


class _Survey:
    def __init__(self, streamer: Streamer, meter: Meter, parameters: Iterable[nn.Parameter]) -> None:
        self.streamer, self.meter, self.parameters = streamer, meter, list(parameters)
        self.blocks: defaultdict[str, _Tally] = defaultdict(_Tally)
        self.current = self.forward = _Tally()
        self.start = meter.held()
        meter.peak()

    def turn_to(self, tally: _Tally) -> None:
        self.current.peak = max(self.current.peak, self.meter.peak() - self.start)
        self.current = tally


class _Measured(Recomputation):
    """Times the second run of a block, when its kernels are warm."""

    def __init__(self, survey: _Survey, name: str, forward: Callable[..., Any], guard: MutationGuard) -> None:
        super().__init__(forward, guard, Keep.NOTHING)
        self._survey, self._name, self._tally = survey, name, survey.blocks[name]
        self._shared: list[Tensor] = []

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        inputs: list[Tensor] = []
        map_leaves((args, kwargs), Tensor, inputs.append)
        self._tally.inputs += _bytes(tensor for tensor in inputs if not tensor.is_leaf)
        self._shared = [tensor for tensor in inputs if tensor.is_leaf]
        return super().__call__(*args, **kwargs)

    def _repeat(self) -> list[Kept]:
        tally, meter = self._tally, self._survey.meter

        def attend(*args: Any, **kwargs: Any) -> Tensor:
            began, before = meter.clock(), len(self._collected)
            output = F.scaled_dot_product_attention(*args, **kwargs)
            tally.attention_seconds += meter.clock() - began
            # A fused kernel saves each row's log-sum-exp. Without one, PyTorch saves the whole matrix of scores.
            given = {_place(value) for value in (*args, *kwargs.values()) if isinstance(value, Tensor)}
            saved = (kept.value() for kept in self._collected[before:])
            tally.attention += _bytes([output, *(tensor for tensor in saved if _place(tensor) not in given)])
            return output

        self._survey.turn_to(tally)
        self._survey.streamer.bring(self._name)  # waiting for weights is no computing
        began = meter.clock()
        with InsteadOfAttention(attend):
            made = super()._repeat()
        tally.seconds += meter.clock() - began
        tally.everything += _bytes((kept.value() for kept in made), [*self._shared, *self._survey.parameters])
        return made


def survey(
    executor: Executor, meter: Meter, parameters: Iterable[nn.Parameter], step: Callable[[], Any], to_come: int
) -> Costs:
    """`step` runs one sample forward and backward. `to_come` is the bytes that the run will add to it."""
    streamer, plain = executor.streamer, executor.recomputation
    executor.adopt(executor.tightest())
    parameters = list(parameters)
    if meter.counts:  # a GPU's libraries plan their kernels at the first call, for each shape and each thread
        step()
        for parameter in parameters:
            parameter.grad = None
    found = _Survey(streamer, meter, parameters)
    executor.recomputation = lambda name, forward, guard, _: _Measured(found, name, forward, guard)
    try:
        step()
    finally:
        executor.recomputation = plain
    found.turn_to(found.forward)

    sent = dict(streamer.seconds)
    seconds_a_byte = sum(sent.values()) / max(1, sum(streamer.sizes[name] for name in sent))
    tallies = found.blocks | {name: _Tally() for name in executor.blocks if name not in found.blocks}
    buffers = min(SLOTS, len(streamer.sizes)) * max(streamer.sizes.values(), default=0)
    return Costs(
        {name: t.cost(streamer.sizes.get(name, 0), seconds_a_byte, meter.counts) for name, t in tallies.items()},
        fixed=found.start - buffers + to_come,
        forward_peak=found.forward.peak,
        seconds=2 * sum(tally.seconds for tally in tallies.values()),
        seconds_a_byte=seconds_a_byte,
        least=Keep.NOTHING if streamer.possible else Keep.INPUTS,
    )
