"""LoHa: ΔW = (a1 · b1) ⊙ (a2 · b2)."""

import math
from typing import Any

import torch
from torch import Tensor

from ..offload.onednn import linear
from .base import Adapter, Layer, Tensors, parameter, uniform
from .settings import AdapterSettings


class _Hadamard(torch.autograd.Function):
    """Makes the two products again in backward, since each is as large as the weight."""

    @staticmethod
    def forward(ctx: Any, a1: Tensor, b1: Tensor, a2: Tensor, b2: Tensor) -> Tensor:
        ctx.save_for_backward(a1, b1, a2, b2)
        return linear(a1, b1.T).mul_(linear(a2, b2.T))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, ...]:
        a1, b1, a2, b2 = ctx.saved_tensors
        return *_to_factors(gradient, a1, b1, a2, b2), *_to_factors(gradient, a2, b2, a1, b1)


def _to_factors(gradient: Tensor, a: Tensor, b: Tensor, other_a: Tensor, other_b: Tensor) -> tuple[Tensor, Tensor]:
    if a.is_cpu and a.shape[0] > b.shape[1]:  # there, a tall weight's gradient comes column by column
        to_b, to_a = _to_factors(gradient.T, b.T, a.T, other_b.T, other_a.T)
        return to_a.T, to_b.T
    to_product = linear(other_a, other_b.T).mul_(gradient)
    return linear(to_product, b), linear(a.T, to_product.T)


class LoHa(Adapter, name="LoHa"):
    uses = {"alpha", "rank_stabilised"}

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
        self.alpha = tensors.get("alpha", rank)

    def forward(self, x: Tensor) -> Tensor:
        layer, (rank, inputs), outputs = self.layer, self.b1.shape, len(self.a2)
        a1, b1, a2, b2 = self.scaled(self.alpha / rank), self.b1, self.a2, self.b2
        if rank**2 * (inputs + outputs) * (3 if layer.merges(x) else 1) > inputs * outputs:
            return layer.changed(x, _Hadamard.apply(a1, b1, a2, b2).view(layer.shape))
        # The same change is a LoRA of rank², whose factors pair every row of one with every row of the other.
        down = (b1[:, None] * b2[None]).view(-1, *layer.shape[1:])
        up = (a1[:, :, None] * a2[:, None]).flatten(1)
        return layer.low_rank(x, down, up)

    def export(self) -> Tensors:
        factors = {"hada_w1_a": self.output_side, "hada_w1_b": self.b1, "hada_w2_a": self.a2, "hada_w2_b": self.b2}
        return {**factors, "alpha": self.alpha}
