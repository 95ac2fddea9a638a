"""LoHa: ΔW = (a1 · b1) ⊙ (a2 · b2)."""

import math

import torch
from torch import Tensor

from .base import Adapter, uniform, zeros


class LoHa(Adapter, name="LoHa"):
    learning_rate = 1e-4

    def build(self, generator: torch.Generator) -> None:
        outputs, inputs = self.layer.shape[0], math.prod(self.layer.shape[1:])
        # The second product starts with entries of about one, so the first learns at a LoRA's pace.
        self.hada_w1_a = zeros(outputs, self.rank)
        self.hada_w1_b = uniform(generator, self.rank, inputs)
        self.hada_w2_a = uniform(generator, outputs, self.rank, gain=3 * self.rank**0.25)
        self.hada_w2_b = uniform(generator, self.rank, inputs, gain=inputs**0.5 / self.rank**0.25)

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        a1, b1, a2, b2 = self.hada_w1_a, self.hada_w1_b, self.hada_w2_a, self.hada_w2_b
        outputs, inputs = len(a1), b1.shape[1]
        if self.rank**2 * (inputs + outputs) > inputs * outputs:
            return y + self.layer.apply(x, ((a1 @ b1) * (a2 @ b2)).view(self.layer.shape))
        # The same change is a LoRA of rank², whose factors pair every row of one with every row of the other.
        down = (b1[:, None] * b2[None]).view(-1, *self.layer.shape[1:])
        up = (a1[:, :, None] * a2[:, None]).flatten(1)
        return self.layer.add_mixed(y, self.layer.apply(x, down), up)
