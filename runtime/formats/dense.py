"""A plain tensor in any floating-point dtype, unscaled fp8 included."""

from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor, nn

from .base import FrozenWeight


class DenseWeight(FrozenWeight):
    def __init__(self, tensor: Tensor) -> None:
        super().__init__(tensor.shape, [tensor])

    @classmethod
    def read(cls, module: nn.Module, tensor: Tensor) -> Self | None:
        is_plain = type(tensor) in (Tensor, nn.Parameter) and tensor.is_floating_point()
        return cls(tensor) if is_plain else None

    def dequantise(self, tensors: Sequence[Tensor], dtype: torch.dtype) -> Tensor:
        return tensors[0].to(dtype)


def is_unquantised(weight: FrozenWeight) -> bool:
    """Whether this is a plain tensor of 16 bits or more."""
    return isinstance(weight, DenseWeight) and weight.tensors[0].itemsize > 1
