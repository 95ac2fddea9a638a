"""Every operation that reads a frozen weight. To autograd and to the compiler, the weight does not exist."""

import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from .onednn import linear, weight_gradient

if TYPE_CHECKING:
    from .layers import FrozenLayer

LAYERS: weakref.WeakValueDictionary[int, "FrozenLayer"] = weakref.WeakValueDictionary()  # by the value of their handle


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
    "merged": lambda layer, change, _: layer.weight(change.dtype) + change,
    "codes": lambda layer, codes, _: multiply_codes(codes, layer.stored()[0].T),
    "codes backward": lambda layer, codes, _: multiply_codes(codes, layer.stored()[0]),
    "pick": lambda layer, inputs, _: _pick(layer.stored()[0], 1, inputs).T,
    "pick backward": lambda layer, outputs, _: _pick(layer.stored()[0], 0, outputs),
}


def _pick(codes: Tensor, axis: int, indices: Tensor) -> Tensor:
    return codes.view(torch.uint8).index_select(axis, indices).view(codes.dtype).float()  # fp8 cannot be indexed


def _forward(layer: "FrozenLayer", x: Tensor, kernel: str, shape: Sequence[int]) -> Tensor:
    if layer.eight_bit and kernel == "layer" and x.shape[0] > 16:
        y = layer.eight_bit(layer, x, False)
        return y if layer.bias is None else y.add_(layer.bias.to(y.dtype))
    return layer.call(kernel, x, shape, x.dtype)


def _backward(layer: "FrozenLayer", gradient: Tensor, kernel: str, shape: Sequence[int]) -> Tensor:
    if layer.eight_bit and kernel == "layer" and gradient.shape[0] > 16:
        return layer.eight_bit(layer, gradient, True)
    return layer.call(f"{kernel} backward", gradient, shape, gradient.dtype)


def add_product(y: Tensor, left: Tensor, right: Tensor) -> Tensor:
    """It may overwrite `y`. The compiler fuses a sum with whatever reads it next."""
    return y + linear(left, right.T) if torch.compiler.is_compiling() else y.addmm_(left, right)


class Frozen(torch.autograd.Function):
    """Fetches the weight again in backward, so that no expanded, cast or streamed weight outlives its use."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, layer: "FrozenLayer", kernel: str, shape: Sequence[int]) -> Tensor:
        ctx.layer, ctx.kernel, ctx.shape = layer, kernel, x.shape
        return _forward(layer, x, kernel, shape)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        return _backward(ctx.layer, gradient, ctx.kernel, ctx.shape), None, None, None


class LowRank(torch.autograd.Function):
    """A linear layer and its LoRA as one node of autograd's, where apart they are eight and a sum of gradients."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, down: Tensor, up: Tensor, layer: "FrozenLayer") -> Tensor:
        down, up = down.to(x.dtype), up.to(x.dtype)
        ctx.layer, hidden = layer, linear(x, down)
        ctx.save_for_backward(x, hidden, down, up)
        return add_product(_forward(layer, x, "layer", (x.shape[0], up.shape[0])), hidden, up.T)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor, Tensor, None]:
        (x, hidden, down, up), onward = ctx.saved_tensors, None
        to_hidden = linear(gradient, up.T.contiguous() if up.is_cpu else up.T)  # MKL is slow on a transpose
        if ctx.needs_input_grad[0]:
            onward = add_product(_backward(ctx.layer, gradient, "layer", x.shape), to_hidden, down)
        return onward, weight_gradient(to_hidden, x), weight_gradient(gradient, hidden), None


class Merged(torch.autograd.Function):
    """A linear layer with a dense change, in three products where apart they would take five."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, change: Tensor, layer: "FrozenLayer") -> Tensor:
        if torch.compiler.is_compiling():
            merged = layer.call("merged", change, layer.shape, x.dtype)
        else:
            merged = change.add_(layer.weight(x.dtype))
        ctx.save_for_backward(x, merged)
        return linear(x, merged, None if layer.bias is None else layer.bias.to(x.dtype))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor, None]:
        x, merged = ctx.saved_tensors
        return linear(gradient, merged.T) if ctx.needs_input_grad[0] else None, weight_gradient(gradient, x), None
