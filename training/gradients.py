"""Gradients as one vector, for the checks that compare two ways to compute them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import torch
from torch import Tensor

from .model import TrainableModel
from .objective import NoisedSample

_FP16_LOSS_SCALE = 1024  # low enough not to overflow, wherever the GradScaler has got to
_PERTURBATION = 0.01


def gradient_of(model: TrainableModel, batch: Sequence[NoisedSample]) -> Tensor:
    """The gradient of the batch's loss for all parameters, as one fp64 vector on the CPU."""
    scaler = model.context.scaler
    scale = _FP16_LOSS_SCALE if scaler.is_enabled() else 1
    factor = scale / scaler.get_scale()
    model.zero_grad()
    model.backward([replace(item, weight=item.weight * factor) for item in batch])
    gradients = [torch.zeros(p.numel()) if p.grad is None else p.grad.flatten().cpu() for p in model.parameters()]
    model.zero_grad()
    return torch.cat(gradients).double() / scale


def relative_error(got: Tensor, expected: Tensor) -> float:
    return float((got - expected).norm() / expected.norm())


@contextmanager
def perturbed(model: TrainableModel) -> Iterator[None]:
    """Moves every parameter meanwhile. At a run's start one factor is zero, and so is the other's gradient."""
    values = [parameter.data for parameter in model.parameters()]
    originals = [value.to("cpu", copy=True) for value in values]
    generator = torch.Generator().manual_seed(0)
    try:
        for value in values:
            value += _PERTURBATION * torch.randn(value.shape, generator=generator).to(value.device)
        yield
    finally:
        for value, original in zip(values, originals, strict=True):
            value.copy_(original)
