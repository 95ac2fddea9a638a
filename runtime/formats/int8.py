"""Graft's own 8-bit storage, for Performance Settings' `weights`."""

from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor

from .base import FrozenWeight


class Int8Weight(FrozenWeight):
    """With a scale for each output, int8 is closer to a weight than fp8 is."""

    def __init__(self, codes: Tensor, scales: Tensor) -> None:
        """codes is [out, in, *kernel], and scales [out, 1, ...]."""
        super().__init__(codes.shape, [codes, scales])

    @classmethod
    def quantise(cls, weight: FrozenWeight, scale_dtype: torch.dtype) -> Self:
        dense = weight.dequantise(weight.tensors, torch.float32)
        largest = dense.abs().amax(tuple(range(1, dense.ndim)), keepdim=True)
        scales = (largest / 127).to(scale_dtype).clamp(min=torch.finfo(scale_dtype).tiny)
        codes = (dense / scales).round_().clamp_(-127, 127).to(torch.int8)
        return cls(codes, scales)

    def dequantise(self, tensors: Sequence[Tensor], dtype: torch.dtype) -> Tensor:
        codes, scales = tensors
        return codes.to(dtype).mul_(scales.to(dtype))
