"""A quantised tensor of a GGUF file, as the ComfyUI-GGUF pack loads it."""

from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn

from .base import FrozenWeight


def is_gguf(tensor: Tensor) -> bool:
    return hasattr(tensor, "tensor_type")


def as_subclass_of(template: Tensor, data: Tensor) -> Tensor:
    """`data` as the same tensor subclass as `template`, with its attributes."""
    result = data.as_subclass(type(template))
    vars(result).update(vars(template))
    return result


class GGUFWeight(FrozenWeight, register=True):
    """The stored tensor is raw bytes. The pack's own layer dequantises them, as it does for sampling."""

    def __init__(self, module: Any, tensor: Tensor) -> None:
        super().__init__(tensor.shape, [tensor.as_subclass(Tensor)])
        self._module = module
        self._template = tensor  # holds the kind of quantisation and the shape

    @classmethod
    def read(cls, module: nn.Module, tensor: Tensor) -> Self | None:
        return cls(module, tensor) if is_gguf(tensor) else None

    def dequantise(self, tensors: Sequence[Tensor], dtype: torch.dtype) -> Tensor:
        packed = as_subclass_of(self._template, tensors[0])
        return self._module.get_weight(packed, dtype).as_subclass(Tensor).to(dtype)
