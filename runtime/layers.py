"""A linear or convolution layer whose weight is never trained, and never saved for backward."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from . import onednn
from .kernels import KERNELS, LAYERS, Frozen, LowRank, Merged
from .mutation import unwatched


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

    def output_sizes(self, sizes: Sequence[int], kernel: Sequence[int]) -> list[int]:
        axes = zip(sizes, kernel, self.stride, self.padding, self.dilation, strict=True)
        return [(size + 2 * pad - gap * (width - 1) - 1) // stride + 1 for size, width, stride, pad, gap in axes]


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
    patched: bool = False  # whether `expand` also merges upstream patches
    eight_bit: Callable[["FrozenLayer", Tensor, bool], Tensor] | None = None  # runs its products, if they are in 8 bits
    scales: Tensor | None = None  # of each output, for those
    exposed: Tensor | None = None  # the resident weight, for a graph to hold by its address

    linear = staticmethod(onednn.linear)
    add_blockwise = staticmethod(onednn.add_blockwise)

    def __post_init__(self) -> None:
        self.handle = torch.tensor(id(self))
        LAYERS[id(self)] = self

    @property
    def signature(self) -> Any:
        """Layers that agree on this run as the same graph."""
        adapter = self.adapter if isinstance(self.adapter, torch.nn.Module) else None
        own = adapter and (type(adapter), *(parameter.shape for parameter in adapter.parameters()))
        ranks = tuple(len(down) for down, _ in (*self.beside, *self.helpers))
        return self.shape, own, ranks, bool(self.eight_bit), tuple(piece.signature for piece in self.pieces.values())

    def call(self, kernel: str, x: Tensor, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        if torch.compiler.is_compiling():
            return torch.ops.graft.frozen(kernel, x, self.handle, list(shape), dtype)
        return KERNELS[kernel](self, x, shape)

    def __call__(self, input: Tensor) -> Tensor:
        if torch.compiler.is_compiling():
            return self._call(input)
        with unwatched():  # a layer overwrites only its own output, before anything has saved that
            return self._call(input)

    def _call(self, input: Tensor) -> Tensor:
        x = input if self.input_scale is None else input * self.input_scale.to(input.dtype)
        if self.convolution is None:
            return self._run(x.reshape(-1, self.shape[1])).view(*x.shape[:-1], self.shape[0])
        return self._run(self.convolution.pad(x) if self.convolution.pad else x)

    def _run(self, x: Tensor) -> Tensor:
        if self.pieces:
            y = torch.cat([piece._run(x) for piece in self.pieces.values()], 1)
        else:
            y = self.frozen(x) if self.adapter is None else self.adapter(x)
        return self._add_low_rank(y, x, self.helpers)

    def expose(self, compute: torch.dtype) -> None:
        if self.expand is cast and self.parts[0].dtype == compute:
            self.exposed = torch.nn.Parameter(self.stored()[0], requires_grad=False)

    def frozen(self, x: Tensor) -> Tensor:
        if self.exposed is not None and self.exposed.dtype == x.dtype:
            bias = None if self.bias is None else self.bias.to(x.dtype)
            return self._add_low_rank(self.apply(x, self.exposed, bias), x, self.beside)
        space = self.convolution.output_sizes(x.shape[2:], self.shape[2:]) if self.convolution else []
        return self._add_low_rank(Frozen.apply(x, self, "layer", [x.shape[0], self.shape[0], *space]), x, self.beside)

    def low_rank(self, x: Tensor, down: Tensor, up: Tensor) -> Tensor:
        if self.convolution or self.exposed is not None:
            return self._add_low_rank(self.frozen(x), x, [(down, up)])
        return self._add_low_rank(LowRank.apply(x, down, up, self), x, self.beside)

    def merges(self, x: Tensor) -> bool:
        """In 16 bits, adding a small change to the weight would round it away."""
        return x.dtype == torch.float32 and not (self.convolution or self.eight_bit or self.exposed is not None)

    def changed(self, x: Tensor, change: Tensor) -> Tensor:
        if self.merges(x):
            return self._add_low_rank(Merged.apply(x, change, self), x, self.beside)
        return self.frozen(x) + self.apply(x, change)

    def _add_low_rank(self, y: Tensor, x: Tensor, pairs: Sequence[tuple[Tensor, Tensor]]) -> Tensor:
        """It may overwrite `y`."""
        for down, up in pairs:
            hidden, up = self.apply(x, down), up.to(y.dtype)
            if self.convolution:
                y = y + (up @ hidden.flatten(2)).view(y.shape)
            else:
                y = y + hidden @ up.T if torch.compiler.is_compiling() else y.addmm_(hidden, up.T)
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
        mixed = Frozen.apply(matrix, self, "rows", [len(matrix), math.prod(self.shape[1:])])
        for down, up in self.beside:
            mixed = mixed + matrix @ up.to(matrix.dtype) @ down.flatten(1).to(matrix.dtype)
        return mixed

    def dense(self) -> Tensor:
        changes = ((up.float() @ down.flatten(1).float()).view(self.shape) for down, up in self.beside)
        return sum(changes, self.weight(torch.float32))

    def stored(self) -> Sequence[Tensor]:
        return self.fetch() if self.fetch else self.parts

    def weight(self, dtype: torch.dtype) -> Tensor:
        return self.expand(self.stored(), dtype)

    def apply(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        """This layer's operation, stride and padding included, with another weight."""
        weight = weight.to(x.dtype)
        if self.convolution is None:
            return F.linear(x, weight, bias)
        return torch.convolution(x, weight, bias, *self.convolution.arguments)

    def release(self) -> None:
        """Drop all tensors now, whoever still holds the layer."""
        for layer in (*self.pieces.values(), self):
            vars(layer).clear()

    def hold_on(self, device: torch.device) -> None:
        """`parts` stay where they are, so that the copy can be dropped at any time."""
        self.fetch = [part.to(device) for part in self.parts].copy

    def place_extras(self, device: torch.device) -> None:
        small = self.bias, self.input_scale, self.scales
        self.bias, self.input_scale, self.scales = (t if t is None else t.to(device) for t in small)
        self.beside = [(down.to(device), up.to(device)) for down, up in self.beside]
