"""Layers whose outputs are computed for many passes at once, so that their weights need not stay on the device.

They are a model's modulation layers: frozen, and all given the same few rows, which depend on nothing that trains.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor

from ..backends import backend_for
from ..custom_ops import custom_op
from .base import FrozenWeight


class _InputFound(Exception):
    """Ends a pass at its first precomputed layer. Its argument is that layer's input."""


class _Pass(NamedTuple):
    shared_input: Tensor  # [rows, in]
    outputs: Tensor  # [rows, the outputs of all layers]


class PrecomputedWeight(FrozenWeight):
    """In a pass that was not computed ahead, it is multiplied as its source would be."""

    def __init__(self, source: FrozenWeight, bias: Tensor | None, table: "OutputTable", columns: slice) -> None:
        super().__init__(source.shape, source.tensors)
        self.bias = bias
        self.columns = columns  # in the table
        self._source = source
        self._table = table

    def dequantise(self, tensors: Sequence[Tensor], dtype: torch.dtype) -> Tensor:
        return self._source.dequantise(tensors, dtype)

    def matmul(self, x: Tensor, bias: Tensor | None) -> Tensor:
        return self._look_up_or_multiply(x, bias)

    @custom_op(lambda self, x, bias=None: (x.shape[0], self.shape[0]))
    def _look_up_or_multiply(self, x: Tensor, bias: Tensor | None = None) -> Tensor:
        output = self._table.look_up(x, self.columns)
        return self.exact_matmul(x, bias) if output is None else output


class OutputTable:
    """The outputs of a network's precomputed layers, for the passes to come. It lies in RAM."""

    def __init__(self, device: torch.device) -> None:
        self.weights: list[PrecomputedWeight] = []
        self.is_trusted = True
        self.version = 0  # rises each time that it is filled
        self._device = device
        self._passes: dict[Hashable, _Pass] = {}
        self._is_finding_input = False
        self._current: _Pass | None = None  # on the device
        self._inputs_seen: list[Tensor] = []
        self._was_wrong: Tensor | bool = False

    def add(self, source: FrozenWeight, bias: Tensor | None) -> PrecomputedWeight:
        """The weight that takes the source's place."""
        start = self.weights[-1].columns.stop if self.weights else 0
        self.weights.append(PrecomputedWeight(source, bias, self, slice(start, start + source.shape[0])))
        return self.weights[-1]

    @torch.no_grad()
    def fill(self, passes: Mapping[Hashable, Callable[[], object]]) -> None:
        """Replaces the table. Each function starts a forward pass, which is ended as soon as the input is known."""
        self._passes = {}
        self.version += 1
        inputs = {key: x for key, forward in passes.items() if (x := self._input_of(forward)) is not None}
        if not inputs:
            return
        rows = [len(x) for x in inputs.values()]
        all_inputs = torch.cat(list(inputs.values()))
        outputs = all_inputs.new_empty(sum(rows), self.weights[-1].columns.stop)
        linear = backend_for(self._device).linear
        for weight in self.weights:
            dense = weight.dense(outputs.dtype)
            bias = None if weight.bias is None else weight.bias.to(outputs.dtype)
            # One product for all passes would round otherwise, and a run would depend on where it was resumed.
            outputs[:, weight.columns] = torch.cat([linear(x, dense, bias) for x in inputs.values()])
        on_host = map(_Pass, all_inputs.cpu().split(rows), outputs.cpu().split(rows))
        self._passes = dict(zip(inputs, on_host, strict=True))

    @contextmanager
    def serving(self, key: Hashable) -> Iterator[None]:
        """Wraps both passes of a micro-batch. Call `check` before it ends."""
        if key in self._passes:
            self._current = _Pass(*(tensor.to(self._device, non_blocking=True) for tensor in self._passes[key]))
        try:
            yield
        finally:
            self._current = None
            self._inputs_seen = []

    def look_up(self, x: Tensor, columns: slice) -> Tensor | None:
        if self._is_finding_input:
            raise _InputFound(x)
        if self._current is None or x.shape != self._current.shared_input.shape:
            return None
        self._inputs_seen.append(x.detach())
        return self._current.outputs[:, columns].clone(memory_format=torch.contiguous_format)

    def check(self, result: Tensor) -> Tensor:
        """The pass's result, or NaN if a layer had another input than was expected. It waits for nothing."""
        if self._current is None or not self._inputs_seen:
            return result
        expected = self._current.shared_input
        tolerance = 4 * torch.finfo(expected.dtype).eps * expected.abs().amax()  # a compiled block rounds otherwise
        is_wrong = (torch.stack(self._inputs_seen) - expected).abs().amax() > tolerance
        self._was_wrong = is_wrong | self._was_wrong
        return result.masked_fill(is_wrong, torch.nan)

    def distrust_if_wrong(self) -> None:
        """Once `check` has failed, the layers are multiplied in every pass."""
        if self._was_wrong:
            self.is_trusted = False
            self._passes = {}

    def trust_again(self) -> None:
        """For when the adapters that changed the layers' input may be gone."""
        self.is_trusted = True
        self._was_wrong = False

    def release(self) -> None:
        self.weights = []
        self._passes = {}
        self._was_wrong = False

    def _input_of(self, forward: Callable[[], object]) -> Tensor | None:
        self._is_finding_input = True
        try:
            forward()
        except _InputFound as found:
            return found.args[0]
        finally:
            self._is_finding_input = False
        return None
