"""Finds the layers that multiply faster in 8 bits, by timing each shape on the device."""

import logging
from collections.abc import Callable, Hashable
from contextlib import ExitStack
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor

from ...runtime.formats.eight_bit_matmul import OUTLIERS, EightBitMatmulWeight, possible_dtypes
from ...runtime.layers import FrozenLayer, FrozenLinear
from ..context import TrainingContext
from ..model import TrainableModel
from ..objective import NoisedSample

_MUST_BEAT = 0.9  # of the exact product's time
_FUSED_OVERHEAD = 1.4  # on the bare 8-bit products' time, when the compiler fuses the quantising around them
_TIMINGS = 3


def choose_8_bit_layers(model: TrainableModel, largest: NoisedSample, compiled: bool) -> dict[str, torch.dtype]:
    """The dtype of each layer that gains, by path."""
    timed: dict[Hashable, torch.dtype | None] = {}
    chosen = {}
    for path, tokens in _token_counts(model, largest).items():
        if tokens <= 2 * OUTLIERS:
            continue
        layer = model.network.layers[path]
        case = layer.shape, tokens, *candidate_dtypes(layer)
        if case not in timed:
            timed[case] = fastest_dtype(model.context, layer, tokens, compiled)
        dtype = timed[case]
        if dtype is not None:
            chosen[path] = dtype
    return chosen


def candidate_dtypes(layer: FrozenLayer) -> list[torch.dtype]:
    is_whole_linear = isinstance(layer, FrozenLinear) and not layer.slices
    return possible_dtypes(layer.weight) if is_whole_linear else []


def fastest_dtype(context: TrainingContext, layer: FrozenLayer, tokens: int, compiled: bool) -> torch.dtype | None:
    """The 8-bit dtype that clearly beats the exact product over both passes, if any does."""
    candidates = candidate_dtypes(layer)
    if not candidates:
        return None
    outputs, inputs = layer.shape
    x = torch.ones(tokens, inputs, device=context.device, dtype=context.dtype)
    grad_y = torch.ones(tokens, outputs, device=context.device, dtype=context.dtype)

    def exact() -> None:
        layer.weight.exact_matmul(x, layer.bias)
        layer.weight.exact_matmul_backward(grad_y)

    seconds: dict[torch.dtype | None, float] = {None: _MUST_BEAT * _seconds(context, exact)}
    for dtype in candidates:
        try:
            seconds[dtype] = _8_bit_seconds(context, dtype, x, grad_y, compiled)
        except RuntimeError:  # this device has no such kernel, or no room to try it
            logging.debug("Graft: no %s product", dtype, exc_info=True)
    return min(seconds, key=seconds.__getitem__)


def _8_bit_seconds(context: TrainingContext, dtype: torch.dtype, x: Tensor, grad_y: Tensor, compiled: bool) -> float:
    """Of both passes, through a stand-in weight for x [tokens, in] and grad_y [tokens, out]."""
    codes = torch.ones(grad_y.shape[1], x.shape[1], device=x.device).to(dtype)
    weight = EightBitMatmulWeight(codes, scales=torch.ones(len(codes), 1, device=x.device))
    if compiled:
        forward = _seconds(context, partial(weight.multiply_codes, x.to(dtype)))
        backward = _seconds(context, partial(weight.multiply_codes_backward, grad_y.to(dtype)))
        return _FUSED_OVERHEAD * (forward + backward)
    forward = _seconds(context, partial(weight.matmul, x, None))
    backward = _seconds(context, partial(weight.matmul_backward, grad_y))
    return forward + backward


def _seconds(context: TrainingContext, work: Callable[[], object]) -> float:
    """The quickest of a few calls, after one to warm up."""
    moments = []
    for _ in range(1 + _TIMINGS):
        work()
        moments.append(context.memory_limit.meter.clock())
    return min(later - earlier for earlier, later in pairwise(moments))


@torch.no_grad()
def _token_counts(model: TrainableModel, item: NoisedSample) -> dict[str, int]:
    """How many tokens of this sample each layer of the blocks takes."""
    counts = {}

    def count(path: str, module: object, inputs: tuple[Tensor, ...]) -> None:
        counts[path] = inputs[0].shape[:-1].numel()

    with ExitStack() as hooks:
        for name, block in model.network.blocks.items():
            for path, module in block.named_modules(prefix=name):
                if path in model.network.layers:
                    hooks.enter_context(module.register_forward_pre_hook(partial(count, path)))
        model.objective.loss([item])
    return counts
