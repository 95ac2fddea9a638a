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
    adapter: Callable[[Tensor], Tensor] | None = None  # runs in place of `frozen`
    helpers: list[tuple[Tensor, Tensor]] = field(default_factory=list)  # LoRAs after the adapter, unknown to it
    pieces: dict[tuple[int, int], "FrozenLayer"] = field(default_factory=dict)  # by range of outputs, covering all
    fetch: Callable[[], Sequence[Tensor]] | None = None  # gives the parts on the device, until the next block's

    def __call__(self, input: Tensor) -> Tensor:
        x = input if self.input_scale is None else input * self.input_scale.to(input.dtype)
        if self.convolution is None:
            return self._run(x.reshape(-1, x.shape[-1])).view(*x.shape[:-1], self.shape[0])
        return self._run(self.convolution.pad(x) if self.convolution.pad else x)

    def _run(self, x: Tensor) -> Tensor:
        if self.pieces:
            y = torch.cat([piece._run(x) for piece in self.pieces.values()], 1)
        else:
            y = self.frozen(x) if self.adapter is None else self.adapter(x)
        return self._add_low_rank(y, x, self.helpers)

    def frozen(self, x: Tensor) -> Tensor:
        return self._add_low_rank(_Frozen.apply(x, self), x, self.beside)

    def _add_low_rank(self, y: Tensor, x: Tensor, pairs: Sequence[tuple[Tensor, Tensor]]) -> Tensor:
        for down, up in pairs:
            y = self.add_mixed(y, self.apply(x, down), up)
        return y

    @property
    def adaptable(self) -> bool:
        """A file's change to a grouped convolution has no form that runs beside it."""
        return self.convolution is None or self.convolution.groups == 1

    def piece(self, start: int, end: int) -> "FrozenLayer":
        ranges = list(self.pieces) or [(0, self.shape[0])]
        around = next(((a, b) for a, b in ranges if a <= start and end <= b), None)
        if around is None or (around in self.pieces and self.pieces[around].adapter):
            raise RuntimeError("another adapter covers the same outputs")
        cut = [(a, b) for a, b in ((around[0], start), (start, end), (end, around[1])) if a < b]
        self.pieces = {r: self.pieces.get(r) or self._rows(*r) for r in sorted({*ranges} - {around} | {*cut})}
        return self.pieces[start, end]

    def _rows(self, start: int, end: int) -> "FrozenLayer":
        return FrozenLayer(
            (end - start, *self.shape[1:]),
            (),
            lambda _, dtype: self.weight(dtype)[start:end],
            None if self.bias is None else self.bias[start:end],
            self.convolution,
            beside=[(down, up[start:end]) for down, up in self.beside],
        )

    def mix_rows(self, matrix: Tensor) -> Tensor:
        mixed = _MixedRows.apply(matrix, self)
        for down, up in self.beside:
            mixed = mixed + matrix @ up.to(matrix.dtype) @ down.flatten(1).to(matrix.dtype)
        return mixed

    def dense(self) -> Tensor:
        changes = ((up.float() @ down.flatten(1).float()).view(self.shape) for down, up in self.beside)
        return sum(changes, self.weight(torch.float32))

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

    def release(self) -> None:
        """Drop all tensors now, whoever still holds the layer."""
        for layer in (*self.pieces.values(), self):
            vars(layer).clear()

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


class _MixedRows(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, matrix: Tensor, layer: FrozenLayer) -> Tensor:
        ctx.layer = layer
        return matrix @ layer.weight(matrix.dtype).flatten(1)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient @ ctx.layer.weight(gradient.dtype).flatten(1).T, None
