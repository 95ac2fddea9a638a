"""ComfyUI's own quantised tensors: scaled fp8, int8, NVFP4, MXFP8 and int4."""

from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn

from .base import FrozenWeight


class QuantisedWeight(FrozenWeight):
    """A tensor subclass that PyTorch's `__tensor_flatten__` takes apart, and whose `dequantize` gives its values."""

    def __init__(self, tensor: Any) -> None:
        self._names, self._layout = tensor.__tensor_flatten__()
        self._unflatten = type(tensor).__tensor_unflatten__
        super().__init__(tensor.shape, [getattr(tensor, name) for name in self._names])
        if getattr(tensor, "_layout_cls", None) == "TensorWiseINT8Layout" and tensor._params.convrot:
            self.rotation_group = tensor._params.convrot_groupsize

    @classmethod
    def read(cls, module: nn.Module, tensor: Tensor) -> Self | None:
        return cls(tensor) if hasattr(tensor, "__tensor_flatten__") else None

    def dequantise(self, tensors: Sequence[Tensor], dtype: torch.dtype) -> Tensor:
        by_name = dict(zip(self._names, tensors, strict=True))
        return self._unflatten(by_name, self._layout, None, None).to(dtype).dequantize()
