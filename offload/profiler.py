"""Measures what each block costs in bytes and seconds, from one step under the tightest plan."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn

from ..runtime.compiler import Forward
from ..runtime.mutation import MutationGuard, SavedTensor
from ..runtime.tree import largest_bytes, tensors_in
from .costs import BlockCost, Costs
from .executor import Executor
from .meter import MemoryMeter
from .plan import Keep
from .recompute import Recomputation, ReplaceAttention
from .stream import Streamer, buffer_bytes


def profile_blocks(
    executor: Executor,
    meter: MemoryMeter,
    parameters: Sequence[nn.Parameter],
    step: Callable[[], object],
    future_bytes: int,
) -> Costs:
    """`step` runs one sample forward and backward. `future_bytes` is what the run will add, such as Adam's state.

    The executor must be following its tightest plan.
    """
    if meter.has_memory_stats:  # a GPU's libraries plan their kernels at the first call, for each shape and each thread
        step()
        for parameter in parameters:
            parameter.grad = None

    profile = _Profile(executor.streamer, meter, parameters)
    with executor.recomputing_with(profile.recompute):
        step()
    profile.switch_to(profile.forward_pass)
    return profile.costs(executor.blocks, future_bytes, executor.plan.memory.buffers)


@dataclass
class _Measurement:
    """Of one block, over all its calls in the step."""

    input_bytes: int = 0
    attention_bytes: int = 0
    tail_bytes: int = 0
    activation_bytes: int = 0  # all that it saves for backward
    peak_bytes: int = 0
    seconds: float = 0  # of its forward pass
    attention_seconds: float = 0

    def cost(self, seconds_per_byte: float, has_memory_stats: bool) -> BlockCost:
        inputs = self.input_bytes if self.activation_bytes else 0  # a block with no backward pass lets go of them
        held = {
            Keep.NOTHING: 0,
            Keep.INPUTS: inputs,
            Keep.ATTENTION: inputs + self.attention_bytes + self.tail_bytes,
            Keep.EVERYTHING: self.activation_bytes,
        }
        seconds = {
            Keep.NOTHING: self.seconds + 2 * inputs * seconds_per_byte,
            Keep.INPUTS: self.seconds,
            Keep.ATTENTION: self.seconds - self.attention_seconds,
            Keep.EVERYTHING: 0,
        }
        # Without counters: a backward pass needs the block's activations, and about as much again.
        peak = self.peak_bytes if has_memory_stats else 2 * self.activation_bytes
        return BlockCost([held[level] for level in Keep], [seconds[level] for level in Keep], peak, self.tail_bytes)


class _Profile:
    def __init__(self, streamer: Streamer, meter: MemoryMeter, parameters: Sequence[nn.Parameter]) -> None:
        self.streamer = streamer
        self.meter = meter
        self.parameters = parameters
        self.blocks: defaultdict[str, _Measurement] = defaultdict(_Measurement)  # in the order of their first call
        self.forward_pass = _Measurement()  # only its peak is measured
        self._current = self.forward_pass
        self._allocated_at_start = meter.allocated()
        meter.reset_peak()

    def recompute(self, name: str, forward: Forward, guard: MutationGuard, keep: Keep, tail: float) -> Recomputation:
        return _MeasuredRecomputation(self, name, forward, guard)

    def switch_to(self, measurement: _Measurement) -> None:
        """The peak so far counts for the current measurement, and from now on for this one."""
        peak = self.meter.peak() - self._allocated_at_start
        self.meter.reset_peak()
        self._current.peak_bytes = max(self._current.peak_bytes, peak)
        self._current = measurement

    def costs(self, all_blocks: Iterable[str], future_bytes: int, buffers: int) -> Costs:
        sizes = self.streamer.sizes
        seconds_per_byte = self.streamer.seconds_per_byte()
        never_called = {name: _Measurement() for name in all_blocks if name not in self.blocks}
        measurements = self.blocks | never_called
        return Costs(
            blocks={
                name: measurement.cost(seconds_per_byte, self.meter.has_memory_stats)
                for name, measurement in measurements.items()
            },
            fixed=self._allocated_at_start - buffer_bytes(sizes.values(), buffers) + future_bytes,
            forward_peak=self.forward_pass.peak_bytes,
            seconds=sum(measurement.seconds for measurement in measurements.values()),
            seconds_per_byte=seconds_per_byte,
            lowest_keep=Keep.NOTHING if self.streamer.possible else Keep.INPUTS,
        )


class _MeasuredRecomputation(Recomputation):
    """Times the second run of a block, when its kernels are warm."""

    def __init__(self, profile: _Profile, name: str, forward: Forward, guard: MutationGuard) -> None:
        super().__init__(forward, guard, Keep.NOTHING)
        self._profile = profile
        self._name = name
        self._measurement = profile.blocks[name]
        self._leaf_inputs: list[Tensor] = []  # these live on whatever the block keeps
        self._largest_in_tail = 0.0

    def __call__(self, *args: object, **kwargs: object) -> object:
        inputs = tensors_in((args, kwargs))
        self._largest_in_tail = largest_bytes(inputs) / 2  # which takes in the text's side of a two-stream block
        self._leaf_inputs = [tensor for tensor in inputs if tensor.is_leaf]
        self._measurement.input_bytes += _storage_bytes(tensor for tensor in inputs if not tensor.is_leaf)
        return super().__call__(*args, **kwargs)

    def _run_again(self) -> list[SavedTensor]:
        profile = self._profile
        profile.switch_to(self._measurement)
        profile.streamer.wait_for(self._name)  # before the clock starts, since waiting is not computing

        began = profile.meter.clock()
        with ReplaceAttention(self._measured_attention):
            collected = super()._run_again()
        self._measurement.seconds += profile.meter.clock() - began

        activations = [saved.value() for saved in collected]
        living_anyway = [*self._leaf_inputs, *profile.parameters]
        self._measurement.activation_bytes += _storage_bytes(activations, living_anyway)
        sizes_from_end = (tensor.untyped_storage().nbytes() for tensor in reversed(activations))
        more_tail = takewhile(lambda size: size <= self._largest_in_tail, sizes_from_end)
        self._measurement.tail_bytes += sum(self._tail_sizes) + sum(more_tail)
        return collected

    def _measured_attention(self, *args: Any, **kwargs: Any) -> Tensor:
        saved_before = len(self._collected)
        began = self._profile.meter.clock()
        output = F.scaled_dot_product_attention(*args, **kwargs)
        self._measurement.attention_seconds += self._profile.meter.clock() - began

        # A fused kernel saves each row's log-sum-exp. Without one, PyTorch saves the whole matrix of scores.
        arguments = {_location(tensor) for tensor in tensors_in((args, kwargs))}
        saved_now = (saved.value() for saved in self._collected[saved_before:])
        computed = [tensor for tensor in saved_now if _location(tensor) not in arguments]
        self._measurement.attention_bytes += _storage_bytes([output, *computed])
        return output


def _storage_bytes(tensors: Iterable[Tensor], excluded: Iterable[Tensor] = ()) -> int:
    """Views of one storage count once."""
    storages = {tensor.untyped_storage() for tensor in tensors}
    storages -= {tensor.untyped_storage() for tensor in excluded}
    return sum(storage.nbytes() for storage in storages)


def _location(tensor: Tensor) -> tuple[object, ...]:
    return tensor.untyped_storage(), tensor.storage_offset(), tensor.shape, tensor.stride()
