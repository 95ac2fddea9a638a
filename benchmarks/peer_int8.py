"""OneTrainer's method on torchao's kernels: frozen linear layers with int8 products in both passes.

torchao's own layer rounds the weight anew at each use. Here it is rounded once for each pass, which is quicker.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torchao.prototype.quantized_training.int8 import quantize_int8_rowwise
from torchao.prototype.quantized_training.int8_mixed_precision import scaled_int8_mm


def _product(x: Tensor, codes: Tensor, scales: Tensor) -> Tensor:
    """`x @ W.T`, where W is `codes` with a scale for each row."""
    x_codes, x_scales = quantize_int8_rowwise(x.reshape(-1, x.shape[-1]))
    return scaled_int8_mm(x_codes.contiguous(), codes.T, x_scales.contiguous(), scales).view(*x.shape[:-1], -1)


class _Int8Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, codes: Tensor, scales: Tensor, back_codes: Tensor, back_scales: Tensor) -> Tensor:
        ctx.save_for_backward(back_codes, back_scales)
        return _product(x, codes, scales)

    @staticmethod
    def backward(ctx: Any, grad_y: Tensor) -> tuple[Tensor | None, ...]:
        return _product(grad_y, *ctx.saved_tensors), None, None, None, None


class _Int8Linear(nn.Module):
    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.bias = linear.bias
        self.codes, self.scales = quantize_int8_rowwise(linear.weight)
        self.back_codes, self.back_scales = quantize_int8_rowwise(linear.weight.T.contiguous())

    def forward(self, x: Tensor) -> Tensor:
        y = _Int8Product.apply(x, self.codes, self.scales, self.back_codes, self.back_scales)
        return y if self.bias is None else y + self.bias


def convert(model: nn.Module) -> None:
    """The layers that PEFT has adapted."""
    for module in list(model.modules()):
        base = getattr(module, "base_layer", None)
        if isinstance(base, nn.Linear):
            module.base_layer = _Int8Linear(base)
