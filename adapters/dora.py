"""DoRA: W' = m ⊙ (W + ΔW) / ‖W + ΔW‖, with a LoRA as ΔW and a trained magnitude m.

New adapters have a magnitude for each input, which every version of ComfyUI's loader reads as the paper
has it. A file with one for each output continues as that loader reads it now, divided by ‖W‖.
"""

from typing import Any

import torch
from torch import Tensor, nn

from .base import Layer, Tensors, by_channel, without_bias
from .lora import LoRA
from .settings import AdapterSettings

_EPSILON = torch.finfo(torch.float32).eps  # the loader's


class _Grown(torch.autograd.Function):
    """`x * (1 + change)`, with half the passes over x that autograd's own backward takes."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, change: Tensor) -> Tensor:
        ctx.save_for_backward(x, change)
        return torch.addcmul(x, x, change)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        x, change = ctx.saved_tensors
        to_change = (gradient * x).sum_to_size(change.shape)
        return torch.addcmul(gradient, gradient, change), to_change


class DoRA(LoRA, name="DoRA"):
    uses = {"alpha", "conv_alpha", "rank_stabilised"}
    additive = False
    squares: Tensor
    first: Tensor

    @staticmethod
    def start(layer: Layer, rank: int, settings: AdapterSettings, generator: torch.Generator) -> Tensors | None:
        # With one output, the loader cannot tell the two kinds of magnitude apart.
        return LoRA.start(layer, rank, settings, generator) if layer.shape[0] > 1 else None

    @staticmethod
    def reads(tensors: Tensors) -> bool:
        return tensors.keys() - {"alpha"} == {"lora_down.weight", "lora_up.weight", "dora_scale"}

    def load(self, tensors: Tensors) -> None:
        super().load(tensors)
        shape, given = self.layer.shape, tensors.get("dora_scale")
        self.axis = 0 if given is not None and len(given) == shape[0] else 1
        self.file_shape = [size if axis == self.axis else 1 for axis, size in enumerate(shape)]
        if given is not None and list(given.shape) != self.file_shape:
            raise RuntimeError(f"its dora_scale is {list(given.shape)}")
        self.register_buffer("squares", self.layer.dense().square().movedim(self.axis, 0).flatten(1).sum(1))
        self.register_buffer("first", self.squares.sqrt() + _EPSILON if given is None else given.float().flatten())
        self.growth = nn.Parameter(torch.zeros(shape[self.axis]))  # relative, so that weight decay spares m itself

    def forward(self, x: Tensor) -> Tensor:
        squares = self.squares
        if self.axis == 1:  # ‖W + ΔW‖² from products of rank-many rows, without ΔW
            up, down = self.scaled(self.scale), self.down.flatten(1)
            rows = 2 * self.layer.mix_rows(up.T.to(x.dtype)) + (up.T @ up) @ down
            squares = squares + (rows * down).sum(0).view(len(squares), -1).sum(1)
        # Less one, which 16 bits would otherwise round a small change into.
        change = by_channel(self.first * (1 + self.growth) / (squares.clamp(min=1e-20).sqrt() + _EPSILON) - 1, x)
        if self.axis == 1:
            return super().forward(_Grown.apply(x, change))
        y = super().forward(x)
        return torch.addcmul(y, without_bias(self.layer, y), change)

    def export(self) -> Tensors:
        return {**super().export(), "dora_scale": (self.first * (1 + self.growth)).view(self.file_shape)}
