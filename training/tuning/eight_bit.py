"""Finds the layers that multiply faster in 8 bits, and those among them that would spoil the gradient."""

import logging
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from ...host.int8 import describe_kernels
from ...runtime.formats import DenseWeight, FrozenWeight
from ...runtime.formats.int8_matmul import can_multiply_in_int8
from ...runtime.layers import FrozenLinear
from ..gradients import gradient_of
from ..model import TrainableModel
from ..objective import NoisedSample
from .timings import remembered
from .tracing import watching, whole_linear_layers

_LEAST_COSINE = 0.99  # to the exact gradient. Rounding a pretrained transformer's weights to fp8 leaves about 0.98.
_SHARES_LEFT_EXACT = 1 / 64, 1 / 16, 1 / 4, 1 / 2  # tried in turn, of the layers with the largest errors
_MUST_BEAT = 0.8  # of the exact layer's time. A smaller gain may be lost in a real step, or to streaming.
_SMALLEST_SIDE = 512  # below this, or with fewer tokens, rounding the input takes as long as the product
_FEWEST_TOKENS = 128
_ROUNDS = 3
_LEAST_SECONDS = 0.005  # in each, so that launches queue up as they do in a step
_LONG_SECONDS = 0.1  # a call that takes longer needs only one round
_HOPELESS = 10  # times the exact product's time


def faster_layers(model: TrainableModel, largest: NoisedSample) -> frozenset[str]:
    """By path. Each kind of layer is timed on the device, with its adapter, over both passes."""
    layers = whole_linear_layers(model.network)
    layers = {path: layer for path, layer in layers.items() if can_multiply_in_int8(layer.weight)}
    layers = {path: layer for path, layer in layers.items() if min(layer.shape) >= _SMALLEST_SIDE}
    if not layers or kernel_crawls(model):
        return frozenset()
    tokens = {}
    with torch.no_grad(), watching(model.network, lambda path, x, _: tokens.update({path: len(x)})):
        model.objective.loss([largest])

    device = model.context.device
    is_faster: dict[object, bool] = {}
    chosen = set()
    for path, layer in layers.items():
        if tokens.get(path, 0) < _FEWEST_TOKENS:
            continue
        stored = tuple((tensor.dtype, tensor.nbytes) for tensor in layer.weight.tensors)
        kind = layer.signature, stored, layer.weight.rotation_group, tokens[path], model.context.dtype
        if kind not in is_faster:
            timing = partial(time_against_exact, model, layer, tokens[path])
            is_faster[kind] = remembered(device, (kind, describe_kernels(device)), timing) < _MUST_BEAT
        if is_faster[kind]:
            chosen.add(path)
    return frozenset(chosen)


def kernel_crawls(model: TrainableModel) -> bool:
    """As on a CPU with no int8 instructions, where even timing the real layers would take many minutes."""
    context = model.context
    clock = context.memory_limit.meter.clock
    x = torch.ones(_FEWEST_TOKENS, _SMALLEST_SIDE, device=context.device, dtype=context.dtype)
    exact = DenseWeight(x.new_ones(_SMALLEST_SIDE, _SMALLEST_SIDE))
    rounded = model.network.executor.in_int8(exact)

    def seconds(weight: FrozenWeight) -> float:
        began = clock()
        weight.matmul(x, None)
        return clock() - began

    def times_as_slow() -> float:
        rounds = [(seconds(rounded), seconds(exact)) for _ in range(_ROUNDS)]
        rounded_seconds, exact_seconds = map(min, zip(*rounds, strict=True))
        return rounded_seconds / max(exact_seconds, _LEAST_SECONDS / _HOPELESS)  # on a GPU, these are only launches

    question = "a small product", context.dtype, describe_kernels(context.device)
    return remembered(context.device, question, times_as_slow) > _HOPELESS


def time_against_exact(model: TrainableModel, layer: FrozenLinear, tokens: int) -> float:
    """The layer's time in 8 bits, as a share of its exact time."""
    context = model.context
    outputs, inputs = layer.shape
    x = torch.ones(tokens, inputs, device=context.device, dtype=context.dtype, requires_grad=True)
    grad_y = torch.ones(tokens, outputs, device=context.device, dtype=context.dtype)
    clock = context.memory_limit.meter.clock

    def seconds(weight: FrozenWeight, calls: int) -> float:
        layer.weight = weight
        began = clock()
        for _ in range(calls):
            torch.autograd.grad(layer(x), x, grad_y)
        return (clock() - began) / calls

    exact = layer.weight
    rounded = model.network.executor.in_int8(exact)
    try:
        rounded.keep_on(context.device)
        rounds = [(seconds(rounded, 1), seconds(exact, 1))]  # which also warms each up
        one_call = max(min(rounds[0]), 1e-4)
        calls = math.ceil(_LEAST_SECONDS / one_call)
        count = _ROUNDS if one_call < _LONG_SECONDS else 1
        rounds += [(seconds(rounded, calls), seconds(exact, calls)) for _ in range(count)]
    finally:
        layer.weight = exact
    rounded_seconds, exact_seconds = map(min, zip(*rounds, strict=True))
    return rounded_seconds / exact_seconds


def accurate_layers(
    model: TrainableModel, batch: Sequence[NoisedSample], layers: frozenset[str]
) -> tuple[frozenset[str], float]:
    """As many of these layers as leave the gradient close to the exact one, and its cosine to that.

    The model must be exact at first. It is left under its tightest memory plan.
    """
    executor = model.network.executor
    exact = gradient_of(model, batch)

    def use(chosen: frozenset[str]) -> None:
        executor.follow(replace(executor.plan, memory=executor.tightest_memory_plan(), eight_bit=chosen))

    def cosine_with(chosen: frozenset[str]) -> float:
        use(chosen)
        cosine = float(torch.cosine_similarity(gradient_of(model, batch), exact, dim=0, eps=1e-300))
        logging.debug("Graft: with %d layers in 8 bits, the gradient's cosine is %.4f", len(chosen), cosine)
        return cosine

    cosine = cosine_with(layers)
    if cosine >= _LEAST_COSINE:
        return layers, cosine
    use(frozenset())
    worst_first = _by_own_error(model, batch, layers)
    for count in sorted({math.ceil(share * len(layers)) for share in _SHARES_LEFT_EXACT}):
        chosen = frozenset(worst_first[count:])
        cosine = cosine_with(chosen)
        if cosine >= _LEAST_COSINE:
            return chosen, cosine
    return frozenset(), 1


def _by_own_error(model: TrainableModel, batch: Sequence[NoisedSample], paths: Collection[str]) -> list[str]:
    """The largest first. An exact step gives each layer its true inputs, and both its products are compared."""
    errors: defaultdict[str, float] = defaultdict(float)

    @torch.no_grad()
    def compare(path: str, product: Callable[[FrozenWeight], Tensor]) -> None:
        weight = model.network.layers[path].weight
        rounded = model.network.executor.in_int8(weight)
        rounded.stream_from(weight.fetch)
        expected = product(weight).float()
        # By token, since a few tokens are far larger than the rest.
        by_token = (product(rounded) - expected).norm(dim=1) / expected.norm(dim=1).clamp(min=1e-30)
        errors[path] = max(errors[path], float(by_token.mean().nan_to_num(math.inf)))

    def watch(path: str, x: Tensor, output: Tensor) -> None:
        def compare_backward(grad_y: Tensor) -> None:
            compare(path, lambda weight: weight.matmul_backward(grad_y.reshape(-1, grad_y.shape[-1])))

        if path in paths:
            compare(path, lambda weight: weight.matmul(x.detach(), None))
            if x.requires_grad and output.requires_grad:
                output.register_hook(compare_backward)

    with watching(model.network, watch):
        gradient_of(model, batch)
    return sorted(sorted(paths), key=errors.__getitem__, reverse=True)
