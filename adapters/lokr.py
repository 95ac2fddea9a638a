"""LoKr: ΔW = w1 ⊗ w2, where w1 is small and w2 has low rank."""

import math

import torch
from torch import Tensor

from .base import Adapter, largest_divisor, uniform, zeros

FACTOR = 8  # the most rows and columns that w1 has


class LoKr(Adapter, name="LoKr"):
    learning_rate = 1e-3

    def build(self, generator: torch.Generator) -> None:
        outputs, inputs, *kernel = self.layer.shape
        out_groups, in_groups = largest_divisor(outputs, FACTOR), largest_divisor(inputs, FACTOR)
        self.group_shape = (inputs // in_groups, *kernel)
        rows, columns = outputs // out_groups, math.prod(self.group_shape)
        self.lokr_w1 = uniform(generator, out_groups, in_groups)
        self.full = self.rank * (rows + columns) >= rows * columns  # two factors would hold no fewer values
        if self.full:
            # The loader merges a w2 of three or five axes wrongly, and a flat one exactly.
            self.lokr_w2 = zeros(rows, *self.group_shape) if len(kernel) == 2 else zeros(rows, columns)
        else:
            self.lokr_w2_a = zeros(rows, self.rank)
            self.lokr_w2_b = uniform(generator, self.rank, columns)

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        # w2 acts on each group of channels alike, and w1 mixes the groups where they are narrowest.
        first = (self.lokr_w2 if self.full else self.lokr_w2_b).view(-1, *self.group_shape)
        hidden = self.layer.apply(x.reshape(-1, first.shape[1], *x.shape[2:]), first)
        mixed = torch.einsum("oi,bi...->bo...", self.lokr_w1.to(x.dtype), hidden.unflatten(0, (len(x), -1)))
        if self.full:
            return y + mixed.reshape(y.shape)
        return y + torch.einsum("cr,bor...->boc...", self.lokr_w2_a.to(x.dtype), mixed).reshape(y.shape)
