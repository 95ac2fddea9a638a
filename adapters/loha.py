"""LoHa: ΔW = (a1 · b1) ⊙ (a2 · b2)."""

import math
from typing import Any

import torch
from torch import Tensor

from .base import Adapter, Layer, Tensors, parameter, uniform
from .settings import AdapterSettings


class _Hadamard(torch.autograd.Function):
    """Makes the two products again in backward, since each is as large as the weight."""

    @staticmethod
    def forward(ctx: Any, layer: Layer, a1: Tensor, b1: Tensor, a2: Tensor, b2: Tensor) -> Tensor:
        ctx.layer = layer
        ctx.save_for_backward(a1, b1, a2, b2)
        return layer.linear(a1, b1.T).mul_(layer.linear(a2, b2.T))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        layer, (a1, b1, a2, b2) = ctx.layer, ctx.saved_tensors
        return None, *_to_factors(layer, gradient, a1, b1, a2, b2), *_to_factors(layer, gradient, a2, b2, a1, b1)


def _to_factors(layer: Layer, gradient: Tensor, a: Tensor, b: Tensor, c: Tensor, d: Tensor) -> tuple[Tensor, Tensor]:
    """The gradients of a and b in (a · b) ⊙ (c · d)."""
    if a.is_cpu and a.shape[0] > b.shape[1]:  # there, a tall weight's gradient comes column by column
        to_b, to_a = _to_factors(layer, gradient.T, b.T, a.T, d.T, c.T)
        return to_a.T, to_b.T
    to_product = layer.linear(c, d.T).mul_(gradient)
    return layer.linear(to_product, b), layer.linear(a.T, to_product.T)


class LoHa(Adapter, name="LoHa"):
    uses = {"alpha", "conv_alpha", "rank_stabilised"}

    @staticmethod
    def start(layer: Layer, rank: int, settings: AdapterSettings, generator: torch.Generator) -> Tensors:
        outputs, inputs = layer.shape[0], math.prod(layer.shape[1:])
        # The second product starts with entries of about one, so the first learns at a LoRA's pace.
        return {
            "hada_w1_a": torch.zeros(outputs, rank),
            "hada_w1_b": uniform(generator, rank, inputs),
            "hada_w2_a": uniform(generator, outputs, rank, gain=3 * rank**0.25),
            "hada_w2_b": uniform(generator, rank, inputs, gain=inputs**0.5 / rank**0.25),
            "alpha": settings.alpha_at(rank),
        }

    @staticmethod
    def reads(tensors: Tensors) -> bool:
        return tensors.keys() - {"alpha"} == {"hada_w1_a", "hada_w1_b", "hada_w2_a", "hada_w2_b"}

    def load(self, tensors: Tensors) -> None:
        outputs, inputs, rank = self.layer.shape[0], math.prod(self.layer.shape[1:]), len(tensors["hada_w1_b"])
        self.output_side = parameter(tensors["hada_w1_a"], outputs, rank)
        self.b1 = parameter(tensors["hada_w1_b"], rank, inputs)
        self.a2 = parameter(tensors["hada_w2_a"], outputs, rank)
        self.b2 = parameter(tensors["hada_w2_b"], rank, inputs)
        self.rank, self.alpha = rank, tensors.get("alpha", rank)

    def forward(self, x: Tensor) -> Tensor:
        layer, (rank, inputs), outputs = self.layer, self.b1.shape, len(self.a2)
        a1, b1, a2, b2 = self.scaled(self.alpha / rank), self.b1, self.a2, self.b2
        if rank**2 * (inputs + outputs) * (3 if layer.merges(x) else 1) > inputs * outputs:
            return layer.changed(x, _Hadamard.apply(layer, a1, b1, a2, b2).view(layer.shape))
        # The same change is a LoRA of rank², whose factors pair every row of one with every row of the other.
        down = (b1[:, None] * b2[None]).view(-1, *layer.shape[1:])
        up = (a1[:, :, None] * a2[:, None]).flatten(1)
        return layer.low_rank(x, down, up)

    def export(self) -> Tensors:
        factors = {"hada_w1_a": self.output_side, "hada_w1_b": self.b1, "hada_w2_a": self.a2, "hada_w2_b": self.b2}
        return {**factors, "alpha": self.alpha}
