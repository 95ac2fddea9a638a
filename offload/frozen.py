"""A linear or convolution layer whose weight is never trained, and never saved for backward."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

_X86 = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")


def _product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear` outside autograd. For fp32 on a CPU that goes to MKL, which is half as fast as oneDNN on AMD."""
    if _X86 and x.is_cpu and x.dtype == torch.float32 and len(x) >= 16:
        return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    return F.linear(x, weight, bias)


@dataclass(frozen=True)
class Convolution:
    stride: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...]
    groups: int
    pad: Callable[[Tensor], Tensor] | None = None  # for padding that is not symmetric zeros

    @property
    def arguments(self) -> tuple[Any, ...]:
        return self.stride, self.padding, self.dilation, False, (0,) * len(self.stride), self.groups


def cast(parts: Sequence[Tensor], dtype: torch.dtype) -> Tensor:
    """How a plain weight expands."""
    return parts[0].to(dtype)


@dataclass(eq=False)
class FrozenLayer:
    """Inside, activations are [batch, channels, *space]: a linear layer's tokens all count as batch."""

    shape: tuple[int, ...]  # the dense weight's: [out, in, *kernel]
    parts: Sequence[Tensor]  # the weight as it is stored: plain tensors, such as codes and scales
    expand: Callable[[Sequence[Tensor], torch.dtype], Tensor]  # from those to the dense weight
    bias: Tensor | None = None
    convolution: Convolution | None = None
    input_scale: Tensor | None = None
    beside: list[tuple[Tensor, Tensor]] = field(default_factory=list)  # upstream LoRAs, as (down, up)
    adapter: Callable[[Tensor, Tensor], Tensor] | None = None
    fetch: Callable[[], Sequence[Tensor]] | None = None  # gives the parts on the device, until the next block's

    def __call__(self, input: Tensor) -> Tensor:
        x = input if self.input_scale is None else input * self.input_scale.to(input.dtype)
        if self.convolution is None:
            return self._run(x.reshape(-1, x.shape[-1])).view(*x.shape[:-1], self.shape[0])
        return self._run(self.convolution.pad(x) if self.convolution.pad else x)

    def _run(self, x: Tensor) -> Tensor:
        y = _Frozen.apply(x, self)
        for down, up in self.beside:
            y = self.add_mixed(y, self.apply(x, down), up)
        return y if self.adapter is None else self.adapter(x, y)

    def weight(self, dtype: torch.dtype) -> Tensor:
        return self.expand(self.fetch() if self.fetch else self.parts, dtype)

    def apply(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        """This layer's operation, stride and padding included, with another weight."""
        weight = weight.to(x.dtype)
        if self.convolution is None:
            return F.linear(x, weight, bias)
        return torch.convolution(x, weight, bias, *self.convolution.arguments)

    def add_mixed(self, y: Tensor, hidden: Tensor, matrix: Tensor) -> Tensor:
        """`y` plus the channels of `hidden` mixed by an [out, in] matrix. It may overwrite `y`."""
        matrix = matrix.to(y.dtype)
        if self.convolution is None:
            return y.addmm_(hidden, matrix.T)
        return y + (matrix @ hidden.flatten(2)).view(y.shape)

    def hold_on(self, device: torch.device) -> None:
        """`parts` stay where they are, so that the copy can be dropped at any time."""
        self.fetch = [part.to(device) for part in self.parts].copy

    def place_extras(self, device: torch.device) -> None:
        self.bias, self.input_scale = (t if t is None else t.to(device) for t in (self.bias, self.input_scale))
        self.beside = [(down.to(device), up.to(device)) for down, up in self.beside]


class _Frozen(torch.autograd.Function):
    """Fetches the weight again in backward, so that no expanded or cast weight outlives its use."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, layer: FrozenLayer) -> Tensor:
        ctx.layer, ctx.input_shape = layer, x.shape
        operation = _product if layer.convolution is None else layer.apply
        return operation(x, layer.weight(x.dtype), None if layer.bias is None else layer.bias.to(x.dtype))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        weight, convolution = ctx.layer.weight(gradient.dtype), ctx.layer.convolution
        if convolution is None:
            return _product(gradient, weight.T), None
        x = gradient.new_empty(1).expand(ctx.input_shape)  # only its shape is read
        wanted = (True, False, False)
        return torch.ops.aten.convolution_backward(gradient, x, weight, None, *convolution.arguments, wanted)[0], None
