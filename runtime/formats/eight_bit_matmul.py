"""An int8 or fp8 weight whose products run in 8 bits too, for Performance Settings' `matmul`."""

from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor

from ..backends import backend_for
from ..custom_ops import custom_op
from .base import FrozenWeight
from .int8 import Int8Weight

FP8 = torch.float8_e4m3fn
OUTLIERS = 16  # channels of each input that stay out of the 8-bit product
_MIN_TOKENS = 17  # CUDA's int8 kernel takes no fewer
_LARGEST_CODE = {torch.int8: 127, FP8: 448}


def possible_dtypes(weight: FrozenWeight) -> list[torch.dtype]:
    """The 8-bit dtypes that a linear layer's weight could be multiplied in."""
    outputs, inputs = weight.shape
    if outputs % 16 or inputs % 16:
        return []
    stored_bytes = sum(tensor.nbytes for tensor in weight.tensors)
    if stored_bytes < outputs * inputs:  # a 4-bit weight would double in size
        return []
    return [torch.int8] if weight.as_fp8() is None else [torch.int8, FP8]


def _product_dtype(self: object, codes: Tensor) -> torch.dtype:
    return torch.int32 if codes.dtype == torch.int8 else torch.bfloat16


class EightBitMatmulWeight(FrozenWeight):
    """Activations are quantised with a scale for each token.

    Transformers have a few channels that are hundreds of times larger than the rest, and would leave the rest no
    bits. As in LLM.int8(), those outliers are multiplied apart, in full precision.
    """

    rounds_activations = True

    def __init__(self, codes: Tensor, scales: Tensor) -> None:
        """codes is [out, in], and scales [out, 1]."""
        super().__init__(codes.shape, [codes, scales])
        self.code_dtype = codes.dtype
        self._scales = scales.flatten().float()  # [out], always on the device, for compiled graphs to read

    @classmethod
    def convert(cls, weight: FrozenWeight, code_dtype: torch.dtype, scale_dtype: torch.dtype) -> Self:
        """`code_dtype` is one of the weight's `possible_dtypes`."""
        if code_dtype == FP8:
            stored = weight.as_fp8()
            assert stored is not None
            codes, scale = stored
            return cls(codes, scale.float().reshape(1, 1).repeat(len(codes), 1))
        if not isinstance(weight, Int8Weight):
            weight = Int8Weight.quantise(weight, scale_dtype)
        return cls(*weight.tensors)

    def dequantise(self, tensors: Sequence[Tensor], dtype: torch.dtype) -> Tensor:
        codes, scales = tensors
        return codes.to(dtype).mul_(scales.to(dtype))

    def move_small_tensors(self, device: torch.device) -> None:
        self._scales = self._scales.to(device)

    def matmul(self, x: Tensor, bias: Tensor | None) -> Tensor:
        if x.shape[0] < _MIN_TOKENS:
            return self.exact_matmul(x, bias)
        values = x.float()
        codes, token_scales, outliers = _quantise_tokens(values, self.code_dtype)
        y = self.multiply_codes(codes).float().mul_(token_scales)
        y = backend_for(x.device).add_product(y, values[:, outliers], self._columns(outliers))
        y = y.mul_(self._scales).to(x.dtype)
        return y if bias is None else y.add_(bias.to(y.dtype))

    def matmul_backward(self, grad_output: Tensor) -> Tensor:
        if grad_output.shape[0] < _MIN_TOKENS:
            return self.exact_matmul_backward(grad_output)
        values = grad_output.float() * self._scales
        codes, token_scales, outliers = _quantise_tokens(values, self.code_dtype)
        grad_x = self.multiply_codes_backward(codes).float().mul_(token_scales)
        grad_x = backend_for(values.device).add_product(grad_x, values[:, outliers], self._rows(outliers))
        return grad_x.to(grad_output.dtype)

    @custom_op(lambda self, codes: (codes.shape[0], self.shape[0]), _product_dtype)
    def multiply_codes(self, codes: Tensor) -> Tensor:
        return backend_for(codes.device).matmul_8_bit(codes, self.fetch()[0].T)

    @custom_op(lambda self, codes: (codes.shape[0], self.shape[1]), _product_dtype)
    def multiply_codes_backward(self, codes: Tensor) -> Tensor:
        return backend_for(codes.device).matmul_8_bit(codes, self.fetch()[0])

    @custom_op(lambda self, indices: (OUTLIERS, self.shape[0]), lambda self, indices: torch.float32)
    def _columns(self, indices: Tensor) -> Tensor:
        """The weight's codes for these inputs: [outliers, out]."""
        return _select(self.fetch()[0], 1, indices).T

    @custom_op(lambda self, indices: (OUTLIERS, self.shape[1]), lambda self, indices: torch.float32)
    def _rows(self, indices: Tensor) -> Tensor:
        """The weight's codes for these outputs: [outliers, in]."""
        return _select(self.fetch()[0], 0, indices)


def _quantise_tokens(values: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor, Tensor]:
    """Codes [tokens, channels] that are zero at the outliers, scales [tokens, 1], and the outliers' indices."""
    largest_code = _LARGEST_CODE[dtype]
    magnitudes = values.abs()
    outliers = magnitudes.amax(0).topk(OUTLIERS, sorted=False).indices
    is_ordinary = torch.ones(values.shape[1], device=values.device).index_fill(0, outliers, 0)
    magnitudes = magnitudes.mul_(is_ordinary)
    scales = magnitudes.amax(1, keepdim=True).clamp(min=1e-30) / largest_code
    codes = magnitudes.copysign_(values).div_(scales)
    codes = codes.round_() if dtype == torch.int8 else codes.clamp_(-largest_code, largest_code)
    return codes.to(dtype), scales, outliers


def _select(codes: Tensor, axis: int, indices: Tensor) -> Tensor:
    as_bytes = codes.view(torch.uint8)  # fp8 cannot be indexed
    return as_bytes.index_select(axis, indices).view(codes.dtype).float()
