"""LoHa: ΔW = (a1 · b1) ⊙ (a2 · b2)."""

import math

import torch
from torch import Tensor

from .base import Adapter, Layer, Tensors, parameter, uniform
from .settings import AdapterSettings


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
            return layer.changed(x, ((a1 @ b1) * (a2 @ b2)).view(layer.shape))
        # The same change is a LoRA of rank², whose factors pair every row of one with every row of the other.
        down = (b1[:, None] * b2[None]).view(-1, *layer.shape[1:])
        up = (a1[:, :, None] * a2[:, None]).flatten(1)
        return layer.add_mixed(layer.frozen(x), layer.apply(x, down), up)

    def export(self) -> Tensors:
        factors = {"hada_w1_a": self.output_side, "hada_w1_b": self.b1, "hada_w2_a": self.a2, "hada_w2_b": self.b2}
        return {**factors, "alpha": self.alpha}
