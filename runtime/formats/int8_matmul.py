"""A frozen weight whose products run in int8, in both passes.

The weight's inputs are rotated in groups by a Hadamard matrix H, which spreads outlier channels over their group:
`W H = scales * codes`. Activations are rotated alike, and then rounded with a scale for each token.
"""

import math
from collections.abc import Sequence
from typing import Protocol

import torch
from torch import Tensor

from ..backends import backend_for
from ..custom_ops import custom_op
from ..rerun import is_rerun
from .base import FrozenWeight

_ALIGNMENT = 16  # of both axes, for CUDA's kernels


class Int8Kernels(Protocol):
    """host/int8.py has them. Codes are int8 [out, in], and scales fp32."""

    def quantise(self, weight: Tensor, group: int) -> tuple[Tensor, Tensor]:
        """The rotated weight's codes, and scales [out, 1]."""

    def linear(self, x: Tensor, codes: Tensor, scales: Tensor, bias: Tensor | None, group: int) -> Tensor:
        """Rotates x unless `group` is 0, rounds it, multiplies and rescales."""

    def rotate_back(self, rotated: Tensor, group: int) -> Tensor:
        """Along the last axis."""


def can_multiply_in_int8(weight: FrozenWeight) -> bool:
    return len(weight.shape) == 2 and not any(size % _ALIGNMENT for size in weight.shape)


class Int8MatmulWeight(FrozenWeight):
    """RAM holds only the source. Codes are made on the device: once if the weight stays there, or else at each use."""

    rounds_activations = True

    def __init__(self, source: FrozenWeight, kernels: Int8Kernels, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__(source.shape, source.tensors)
        self.source = source
        self._kernels = kernels
        self._dtype = dtype
        backend = backend_for(device)
        dividing = (group for group in backend.rotation_groups if source.shape[1] % group == 0)
        self._group = source.rotation_group or next(dividing)
        self._held: Sequence[Tensor] | None = None  # the codes and scales, while they stand in for the source
        self._from_rerun: Sequence[Tensor] | None = None  # those of a recomputed block, until its backward pass

        # Codes would double a 4-bit weight. On a CPU they lie beside the source, so they must be much smaller.
        least_ratio = 1 if backend.is_accelerator else 4
        is_small_enough = source.resident_bytes >= least_ratio * math.prod(self.shape)
        self._holds_codes = is_small_enough and source.tensors[0].is_cpu

    @property
    def resident_bytes(self) -> int:
        outputs, inputs = self.shape
        return outputs * (inputs + torch.float32.itemsize) if self._holds_codes else self.source.resident_bytes

    def keep_on(self, device: torch.device) -> None:
        if self._holds_codes:
            self.unload()
            self._held = self._convert([tensor.to(device) for tensor in self.tensors])
        else:
            super().keep_on(device)

    def unload(self) -> None:
        super().unload()
        self._held = None
        self._from_rerun = None

    def dequantise(self, tensors: Sequence[Tensor], dtype: torch.dtype) -> Tensor:
        return self.source.dequantise(tensors, dtype)

    def dense(self, dtype: torch.dtype) -> Tensor:
        """From the codes, so that it is the same whether the weight is held or streamed."""
        codes, scales = self._codes_and_scales()
        return self._kernels.rotate_back(codes * scales, self._group).to(dtype)

    def matmul(self, x: Tensor, bias: Tensor | None) -> Tensor:
        return self._int8_matmul(x, bias)

    @custom_op(lambda self, x, bias=None: (x.shape[0], self.shape[0]))
    def _int8_matmul(self, x: Tensor, bias: Tensor | None = None) -> Tensor:
        codes, scales = self._codes_and_scales()
        if is_rerun() and x.requires_grad and not self.source.rotation_group:  # stored codes may lie in a buffer
            self._from_rerun = codes, scales
        return self._kernels.linear(x, codes, scales, bias, self._group)

    @custom_op(lambda self, grad_output: (grad_output.shape[0], self.shape[1]))
    def matmul_backward(self, grad_output: Tensor) -> Tensor:
        """The scales lie along the summed axis here, so they go into the gradient."""
        codes, scales = self._from_rerun or self._codes_and_scales()
        self._from_rerun = None
        largest = scales.amax()  # it stays out, since fp16 would round the scaled gradient to zero
        relative_scales = (scales / largest).flatten().to(grad_output.dtype)
        rotated = self._kernels.linear(grad_output * relative_scales, codes.T, largest.view(1), None, group=0)
        return self._kernels.rotate_back(rotated, self._group)

    def _codes_and_scales(self) -> Sequence[Tensor]:
        return self._held or self._convert(self.fetch())

    def _convert(self, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
        if self.source.rotation_group:
            return tensors
        return self._kernels.quantise(self.source.dequantise(tensors, self._dtype), self._group)
