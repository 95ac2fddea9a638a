"""LoKr: ΔW = w1 ⊗ w2, where w1 is small and w2 is whole or has low rank."""

import math

import torch
from torch import Tensor

from .base import Adapter, Layer, Tensors, largest_divisor, parameter, uniform
from .settings import AdapterSettings


class LoKr(Adapter, name="LoKr"):
    learning_rate = 1e-3
    uses = {"alpha", "conv_alpha", "rank_stabilised", "factor", "full_matrix"}

    @staticmethod
    def start(layer: Layer, rank: int, settings: AdapterSettings, generator: torch.Generator) -> Tensors:
        outputs, inputs, *kernel = layer.shape
        out_groups, in_groups = (largest_divisor(size, settings.factor) for size in (outputs, inputs))
        rows, columns = outputs // out_groups, inputs // in_groups * math.prod(kernel)
        w1, alpha = uniform(generator, out_groups, in_groups), settings.alpha_at(rank)
        if settings.full_matrix or rank * (rows + columns) >= rows * columns:  # two factors would hold no fewer values
            return {
                "lokr_w1": w1 * alpha / rank,
                "lokr_w2": torch.zeros(rows, columns),
            }  # the loader ignores alpha here
        factors = {"lokr_w2_a": torch.zeros(rows, rank), "lokr_w2_b": uniform(generator, rank, columns)}
        return {"lokr_w1": w1, **factors, "alpha": alpha}

    @staticmethod
    def reads(tensors: Tensors) -> bool:
        return tensors.keys() - {"alpha", "lokr_w1"} in ({"lokr_w2"}, {"lokr_w2_a", "lokr_w2_b"})

    def load(self, tensors: Tensors) -> None:
        (outputs, inputs, *kernel), w1 = self.layer.shape, tensors["lokr_w1"]
        self.w1 = parameter(w1, *w1.shape)
        if outputs % len(w1) or inputs % w1.shape[1]:
            raise RuntimeError(f"its lokr_w1 is {list(w1.shape)}")
        self.group_shape = (inputs // w1.shape[1], *kernel)
        rows, columns, self.full = outputs // len(w1), math.prod(self.group_shape), "lokr_w2" in tensors
        if self.full:
            self.output_side = parameter(tensors["lokr_w2"], rows, columns)
        else:
            rank = len(tensors["lokr_w2_b"])
            self.output_side = parameter(tensors["lokr_w2_a"], rows, rank)
            self.w2_b = parameter(tensors["lokr_w2_b"], rank, columns)
            self.rank, self.alpha = rank, tensors.get("alpha", rank)

    def forward(self, x: Tensor) -> Tensor:
        # w2 acts on each group of channels alike, and w1 mixes the groups where they are narrowest.
        y, first = self.layer.frozen(x), (self.scaled() if self.full else self.w2_b).view(-1, *self.group_shape)
        hidden = self.layer.apply(x.reshape(-1, first.shape[1], *x.shape[2:]), first)
        mixed = torch.einsum("oi,bi...->bo...", self.w1.to(x.dtype), hidden.unflatten(0, (len(x), -1)))
        if self.full:
            return y + mixed.reshape(y.shape)
        last = self.scaled(self.alpha / len(first)).to(x.dtype)
        return y + torch.einsum("cr,bor...->boc...", last, mixed).reshape(y.shape)

    def export(self) -> Tensors:
        if not self.full:
            return {"lokr_w1": self.w1, "lokr_w2_a": self.output_side, "lokr_w2_b": self.w2_b, "alpha": self.alpha}
        # The loader merges a w2 of three or five axes wrongly, and a flat one exactly.
        flat = len(self.group_shape) != 3
        return {
            "lokr_w1": self.w1,
            "lokr_w2": self.output_side if flat else self.output_side.view(-1, *self.group_shape),
        }
