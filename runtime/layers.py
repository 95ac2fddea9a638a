"""Linear and convolution layers whose weight is never trained, and never saved for backward."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .custom_ops import HasCustomOps, custom_op
from .formats import FrozenWeight
from .formats.derived import WeightRows
from .mutation import unguarded


class FrozenLoRA(NamedTuple):
    """A LoRA that is not trained, with its scale in `up`."""

    down: Tensor  # [rank, in, *kernel]
    up: Tensor  # [out, rank]


class FrozenLayer(HasCustomOps, ABC):
    """Takes the place of a module's forward pass. `freeze` in host/layers.py puts it there.

    A call goes through `_forward`, which reshapes or pads the input, to `_adapted`, which calls the adapter. An adapter
    computes the whole output, and gets the base model's part from `frozen` or from the weight's `matmul`.

    Inside, activations are [batch, channels, *space]. A linear layer's tokens all count as batch.
    """

    def __init__(
        self,
        weight: FrozenWeight,
        bias: Tensor | None = None,
        base_loras: Sequence[FrozenLoRA] = (),
        input_scale: Tensor | None = None,
    ) -> None:
        super().__init__()
        self.weight = weight
        self.shape = weight.shape  # [out, in, *kernel]
        self.bias = bias
        self.base_loras = list(base_loras)  # from Load LoRA: part of the base model, but never merged into it
        self.input_scale = input_scale  # [in], in files that were smoothed before they were quantised

        # What a run attaches.
        self.adapter: Callable[[Tensor], Tensor] | None = None  # runs in place of `frozen`
        self.helper_loras: list[FrozenLoRA] = []  # added after the adapter, which does not see them
        # If parts of a fused layer have adapters: all its parts in order, by their first and past-the-end output.
        self.slices: dict[tuple[int, int], FrozenLayer] = {}  # not by `range`, which PyTorch 2.7 cannot compile

    def __call__(self, input: Tensor) -> Tensor:
        if self.input_scale is not None:
            input = input * self.input_scale.to(input.dtype)
        if torch.compiler.is_compiling():
            return self._forward(input)
        with unguarded():  # a layer overwrites only its own output, before anything has saved that
            return self._forward(input)

    def _adapted(self, x: Tensor) -> Tensor:
        if self.slices:
            y = torch.cat([layer._adapted(x) for layer in self.slices.values()], dim=1)
        elif self.adapter is not None:
            y = self.adapter(x)
        else:
            y = self.frozen(x)
        for down, up in self.helper_loras:
            y = self.add_lora(y, x, down, up)
        return y

    def frozen(self, x: Tensor) -> Tensor:
        """The base model's output."""
        return self.add_base_loras(_FrozenOperation.apply(x, self), x)

    def add_base_loras(self, y: Tensor, x: Tensor) -> Tensor:
        for down, up in self.base_loras:
            y = self.add_lora(y, x, down, up)
        return y

    @abstractmethod
    def _forward(self, input: Tensor) -> Tensor:
        """Calls `_adapted`, with the input in the shape that adapters take."""

    @abstractmethod
    def with_weight(self, x: Tensor, weight: Tensor) -> Tensor:
        """This layer's operation, stride and padding included, with another weight and no bias."""

    @abstractmethod
    def add_lora(self, y: Tensor, x: Tensor, down: Tensor, up: Tensor) -> Tensor:
        """y plus what the LoRA makes of x. It may overwrite y."""

    @abstractmethod
    def weight_forward(self, x: Tensor) -> Tensor:
        """The operation with the frozen weight and bias. Autograd does not see it."""

    @abstractmethod
    def weight_backward(self, grad_output: Tensor, input_shape: Sequence[int]) -> Tensor:
        """The gradient of `weight_forward`'s input."""

    @abstractmethod
    def _sibling(self, weight: FrozenWeight, bias: Tensor | None, base_loras: Sequence[FrozenLoRA]) -> "FrozenLayer":
        """A layer with the same operation."""

    @property
    def adaptable(self) -> bool:
        return True

    @property
    def signature(self) -> Hashable:
        """Layers that agree on this can run as the same compiled graph."""
        adapter = None
        if isinstance(self.adapter, nn.Module):
            adapter = type(self.adapter), *(parameter.shape for parameter in self.adapter.parameters())
        ranks = tuple(len(lora.down) for lora in (*self.base_loras, *self.helper_loras))
        slices = tuple(layer.signature for layer in self.slices.values())
        return self.shape, type(self.weight), self.bias is None, adapter, ranks, slices

    def dense_weight(self) -> Tensor:
        """The base model's weight in fp32, with the base LoRAs in it. For use at once, as `FrozenWeight.dense` is."""
        weight = self.weight.dense(torch.float32)
        for down, up in self.base_loras:
            weight = weight + (up.float() @ down.flatten(1).float()).view(self.shape)
        return weight

    def slice_at(self, rows: range) -> "FrozenLayer":
        """Some outputs of a fused layer, such as the k of qkv, as a layer that can have an adapter of its own."""
        bounds = list(self.slices) or [(0, self.shape[0])]
        outer = next(((start, stop) for start, stop in bounds if start <= rows.start and rows.stop <= stop), None)
        if outer is None or (outer in self.slices and self.slices[outer].adapter is not None):
            raise RuntimeError("another adapter covers the same outputs")
        edges = sorted({edge for pair in bounds for edge in pair} | {rows.start, rows.stop})
        self.slices = {pair: self.slices.get(pair) or self._new_slice(range(*pair)) for pair in pairwise(edges)}
        return self.slices[rows.start, rows.stop]

    def _new_slice(self, rows: range) -> "FrozenLayer":
        index = slice(rows.start, rows.stop)
        bias = None if self.bias is None else self.bias[index]
        base_loras = [FrozenLoRA(down, up[index]) for down, up in self.base_loras]
        return self._sibling(WeightRows(self.weight, rows), bias, base_loras)

    def move_small_tensors(self, device: torch.device) -> None:
        """Everything but the weight's stored tensors stays on the device for the whole run."""
        if self.bias is not None:
            self.bias = self.bias.to(device)
        if self.input_scale is not None:
            self.input_scale = self.input_scale.to(device)
        self.base_loras = [FrozenLoRA(down.to(device), up.to(device)) for down, up in self.base_loras]

    def release(self) -> None:
        """Drops all tensors now, even if a traceback still holds the layer. It has no attributes afterwards."""
        for layer in self.slices.values():
            layer.release()
        vars(self.weight).clear()
        vars(self).clear()


class _FrozenOperation(torch.autograd.Function):
    """Fetches the weight again in backward, so that no dequantised, cast or streamed weight outlives its use."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, layer: FrozenLayer) -> Tensor:
        ctx.layer = layer
        ctx.input_shape = x.shape
        return layer.weight_forward(x)

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor, None]:
        return ctx.layer.weight_backward(grad_output, ctx.input_shape), None


class FrozenLinear(FrozenLayer):
    def _forward(self, input: Tensor) -> Tensor:
        outputs, inputs = self.shape
        return self._adapted(input.reshape(-1, inputs)).view(*input.shape[:-1], outputs)

    def with_weight(self, x: Tensor, weight: Tensor) -> Tensor:
        return F.linear(x, weight.to(x.dtype))

    def add_lora(self, y: Tensor, x: Tensor, down: Tensor, up: Tensor) -> Tensor:
        hidden = self.with_weight(x, down)  # [tokens, rank]
        up = up.to(y.dtype)
        return y + hidden @ up.T if torch.compiler.is_compiling() else y.addmm_(hidden, up.T)

    def weight_forward(self, x: Tensor) -> Tensor:
        return self.weight.matmul(x, self.bias)

    def weight_backward(self, grad_output: Tensor, input_shape: Sequence[int]) -> Tensor:
        return self.weight.matmul_backward(grad_output)

    def _sibling(self, weight: FrozenWeight, bias: Tensor | None, base_loras: Sequence[FrozenLoRA]) -> FrozenLayer:
        return FrozenLinear(weight, bias, base_loras)


@dataclass(frozen=True)
class ConvolutionOptions:
    stride: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...]
    groups: int
    pad: Callable[[Tensor], Tensor] | None = None  # for padding that is not symmetric zeros

    @property
    def arguments(self) -> tuple[tuple[int, ...], tuple[int, ...], tuple[int, ...], bool, tuple[int, ...], int]:
        """As `torch.convolution` takes them, for a convolution that is not transposed."""
        output_padding = (0,) * len(self.stride)
        return self.stride, self.padding, self.dilation, False, output_padding, self.groups


class FrozenConvolution(FrozenLayer):
    def __init__(
        self,
        options: ConvolutionOptions,
        weight: FrozenWeight,
        bias: Tensor | None = None,
        base_loras: Sequence[FrozenLoRA] = (),
        input_scale: Tensor | None = None,
    ) -> None:
        super().__init__(weight, bias, base_loras, input_scale)
        self.options = options

    @property
    def adaptable(self) -> bool:
        """Grouped convolutions cannot take an adapter: a file's change to one is no convolution of its input."""
        return self.options.groups == 1

    def _forward(self, input: Tensor) -> Tensor:
        pad = self.options.pad
        return self._adapted(pad(input) if pad else input)

    def with_weight(self, x: Tensor, weight: Tensor) -> Tensor:
        return torch.convolution(x, weight.to(x.dtype), None, *self.options.arguments)

    def add_lora(self, y: Tensor, x: Tensor, down: Tensor, up: Tensor) -> Tensor:
        hidden = self.with_weight(x, down)  # [batch, rank, *space]
        return y + (up.to(y.dtype) @ hidden.flatten(2)).view(y.shape)

    def _output_shape(self, x: Tensor) -> list[int]:
        options = self.options
        shape = [x.shape[0], self.shape[0]]
        for axis, kernel in enumerate(self.shape[2:]):
            padded = x.shape[2 + axis] + 2 * options.padding[axis]
            span = options.dilation[axis] * (kernel - 1) + 1
            shape.append((padded - span) // options.stride[axis] + 1)
        return shape

    @custom_op(_output_shape)
    def weight_forward(self, x: Tensor) -> Tensor:
        bias = None if self.bias is None else self.bias.to(x.dtype)
        return torch.convolution(x, self.weight.dense(x.dtype), bias, *self.options.arguments)

    def weight_backward(self, grad_output: Tensor, input_shape: Sequence[int]) -> Tensor:
        like_input = grad_output.new_empty(1).expand(input_shape)  # only its shape is read
        return self._input_gradient(grad_output, like_input)

    @custom_op(lambda self, grad_output, like_input: like_input.shape)
    def _input_gradient(self, grad_output: Tensor, like_input: Tensor) -> Tensor:
        weight = self.weight.dense(grad_output.dtype)
        input_only = True, False, False  # of the gradients of the input, the weight and the bias
        gradients = torch.ops.aten.convolution_backward(
            grad_output, like_input, weight, None, *self.options.arguments, input_only
        )
        return gradients[0]

    def _sibling(self, weight: FrozenWeight, bias: Tensor | None, base_loras: Sequence[FrozenLoRA]) -> FrozenLayer:
        return FrozenConvolution(self.options, weight, bias, base_loras)
