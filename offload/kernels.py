"""Every operation that reads a frozen weight. To autograd and to the compiler, the weight does not exist."""

import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch
import torch.nn.functional as F
from torch import Tensor

if TYPE_CHECKING:
    from .frozen import FrozenLayer

_X86 = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")
LAYERS: weakref.WeakValueDictionary[int, "FrozenLayer"] = weakref.WeakValueDictionary()  # by the value of their handle


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear` outside autograd. For fp32 on a CPU that goes to MKL, which is half as fast as oneDNN on AMD."""
    if _X86 and x.is_cpu and x.dtype == torch.float32 and len(x) >= 64:  # it repacks the weight each time
        return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    return F.linear(x, weight, bias)


def multiply_codes(left: Tensor, right: Tensor) -> Tensor:
    left = left.contiguous()  # a gradient may come column by column, which CUDA's kernels refuse
    if right.dtype == torch.int8:
        return torch._int_mm(left, right)
    one = torch.ones((), device=left.device)
    return torch._scaled_mm(left, right.T.contiguous().T, one, one, out_dtype=torch.bfloat16)


def _layer(layer: "FrozenLayer", x: Tensor, shape: Sequence[int]) -> Tensor:
    operation = linear if layer.convolution is None else layer.apply
    return operation(x, layer.weight(x.dtype), None if layer.bias is None else layer.bias.to(x.dtype))


def _layer_backward(layer: "FrozenLayer", gradient: Tensor, shape: Sequence[int]) -> Tensor:
    weight, convolution = layer.weight(gradient.dtype), layer.convolution
    if convolution is None:
        return linear(gradient, weight.T)
    x = gradient.new_empty(1).expand(shape)  # only its shape is read
    return torch.ops.aten.convolution_backward(gradient, x, weight, None, *convolution.arguments, (True, False, False))[
        0
    ]


# Each takes the layer, an input, and the shape of its result.
KERNELS: dict[str, Callable[["FrozenLayer", Tensor, Sequence[int]], Tensor]] = {
    "layer": _layer,
    "layer backward": _layer_backward,
    "rows": lambda layer, matrix, _: linear(matrix, layer.weight(matrix.dtype).flatten(1).T),
    "rows backward": lambda layer, gradient, _: linear(gradient, layer.weight(gradient.dtype).flatten(1)),
    "codes": lambda layer, codes, _: multiply_codes(codes, layer.stored()[0].T),
    "codes backward": lambda layer, codes, _: multiply_codes(codes, layer.stored()[0]),
    "pick": lambda layer, inputs, _: _pick(layer.stored()[0], 1, inputs).T,
    "pick backward": lambda layer, outputs, _: _pick(layer.stored()[0], 0, outputs),
}


def _pick(codes: Tensor, axis: int, indices: Tensor) -> Tensor:
    return codes.view(torch.uint8).index_select(axis, indices).view(codes.dtype).float()  # fp8 cannot be indexed


class Frozen(torch.autograd.Function):
    """Fetches the weight again in backward, so that no expanded, cast or streamed weight outlives its use."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, layer: "FrozenLayer", kernel: str, shape: Sequence[int]) -> Tensor:
        ctx.layer, ctx.kernel, ctx.shape = layer, kernel, x.shape
        if layer.eight_bit and kernel == "layer" and len(x) > 16:
            y = layer.eight_bit(layer, x, False)
            return y if layer.bias is None else y + layer.bias.to(y.dtype)
        return layer.call(kernel, x, shape, x.dtype)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        layer = ctx.layer
        if layer.eight_bit and ctx.kernel == "layer" and len(gradient) > 16:
            return layer.eight_bit(layer, gradient, True), None, None, None
        return layer.call(f"{ctx.kernel} backward", gradient, ctx.shape, gradient.dtype), None, None, None


class Merged(torch.autograd.Function):
    """A linear layer with a dense change, in three products where apart they would take five."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, change: Tensor, layer: "FrozenLayer") -> Tensor:
        ctx.layer = layer
        ctx.save_for_backward(x, change)
        return linear(x, layer.weight(x.dtype) + change, None if layer.bias is None else layer.bias.to(x.dtype))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor, None]:
        x, change = ctx.saved_tensors
        onward = linear(gradient, (ctx.layer.weight(x.dtype) + change).T) if ctx.needs_input_grad[0] else None
        return onward, linear(gradient.T, x.T), None
