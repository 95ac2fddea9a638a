"""Gradients as one vector, for the checks that compare two ways to compute them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import torch
from torch import Tensor

from .context import TrainingContext
from .objective import Noised

_LOSS_SCALE = 1024  # in fp16: low enough not to overflow, wherever the scaler has got to


def gradient_of(context: TrainingContext, batch: Sequence[Noised]) -> Tensor:
    """Of the batch's loss, for all trained values, on the CPU."""
    scale = _LOSS_SCALE if context.scaler.is_enabled() else 1
    share = scale / context.scaler.get_scale()
    context.zero_gradients()
    context.backward([replace(item, weight=item.weight * share) for item in batch])
    parts = [torch.zeros(p.numel()) if p.grad is None else p.grad.flatten().cpu() for p in context.parameters()]
    context.zero_gradients()
    return torch.cat(parts).double() / scale


def relative_error(got: Tensor, expected: Tensor) -> float:
    return float((got - expected).norm() / expected.norm())


@contextmanager
def perturbed(context: TrainingContext) -> Iterator[None]:
    """Moves every trained value meanwhile. At a run's start one factor is zero, and so is the other's gradient."""
    values = [parameter.data for parameter in context.parameters()]
    before = [value.to("cpu", copy=True) for value in values]
    generator = torch.Generator().manual_seed(0)
    try:
        for value in values:
            value += 0.01 * torch.randn(value.shape, generator=generator).to(value.device)
        yield
    finally:
        for value, old in zip(values, before, strict=True):
            value.copy_(old)
