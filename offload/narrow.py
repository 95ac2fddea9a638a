"""Holds 16- and 32-bit weights in 8 bits."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .frozen import FrozenLayer, cast


def _widen(parts: Sequence[Tensor], dtype: torch.dtype) -> Tensor:
    codes, scales = parts
    return codes * scales.to(dtype)


def narrow(layer: FrozenLayer, compute: torch.dtype) -> None:
    """int8 with a scale for each output, which is closer to the weight than fp8 is."""
    if layer.expand is cast and layer.parts[0].itemsize > 1:
        weight = layer.parts[0].float()
        scales = weight.abs().amax(tuple(range(1, weight.ndim)), keepdim=True) / 127
        scales = scales.to(compute).clamp(min=torch.finfo(compute).tiny)
        layer.parts, layer.expand = [(weight / scales).round_().clamp_(-127, 127).to(torch.int8), scales], _widen
