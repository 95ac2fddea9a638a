"""LoKr: ΔW = w1 ⊗ w2, where w1 is small, and w2 is a full matrix or has low rank."""

import math

import torch
from torch import Tensor, nn

from ..runtime.layers import FrozenLayer
from .base import Adapter, Tensors, largest_divisor, parameter, product_norm, uniform
from .settings import AdapterSettings


class LoKr(Adapter, name="LoKr"):
    learning_rate = 1e-3
    uses = {"alpha", "conv_alpha", "rank_stabilised", "factor", "full_matrix"}

    def __init__(self, layer: FrozenLayer, tensors: Tensors) -> None:
        super().__init__(layer, tensors)
        outputs, inputs, *kernel = layer.shape
        w1 = tensors["lokr_w1"]
        out_groups, in_groups = w1.shape[:2]
        if outputs % out_groups or inputs % in_groups:
            raise RuntimeError(f"its lokr_w1 is {list(w1.shape)}")
        self.w1 = parameter(w1, *w1.shape)

        self.group_shape = (inputs // in_groups, *kernel)  # of one row of w2
        rows = outputs // out_groups
        columns = math.prod(self.group_shape)
        self.full_matrix = "lokr_w2" in tensors
        if self.full_matrix:
            self.up = parameter(tensors["lokr_w2"], rows, columns)
        else:  # w2 = up · down
            self.rank = len(tensors["lokr_w2_b"])
            self.alpha = tensors.get("alpha", self.rank)
            self.up = parameter(tensors["lokr_w2_a"], rows, self.rank)
            self.down = parameter(tensors["lokr_w2_b"], self.rank, columns)

    @staticmethod
    def initial_tensors(
        layer: FrozenLayer, rank: int, settings: AdapterSettings, generator: torch.Generator
    ) -> Tensors:
        outputs, inputs, *kernel = layer.shape
        out_groups = largest_divisor(outputs, settings.factor)
        in_groups = largest_divisor(inputs, settings.factor)
        rows = outputs // out_groups
        columns = inputs // in_groups * math.prod(kernel)
        w1 = uniform(generator, out_groups, in_groups)
        alpha = settings.alpha_at(rank)

        factors_are_smaller = rank * (rows + columns) < rows * columns
        if settings.full_matrix or not factors_are_smaller:
            # The loader ignores alpha for a full matrix, so the scale goes into w1.
            return {"lokr_w1": w1 * alpha / rank, "lokr_w2": torch.zeros(rows, columns)}
        return {
            "lokr_w1": w1,
            "lokr_w2_a": torch.zeros(rows, rank),
            "lokr_w2_b": uniform(generator, rank, columns),
            "alpha": alpha,
        }

    @staticmethod
    def reads(tensors: Tensors) -> bool:
        return tensors.keys() - {"alpha", "lokr_w1"} in ({"lokr_w2"}, {"lokr_w2_a", "lokr_w2_b"})

    def export(self) -> Tensors:
        if not self.full_matrix:
            return {"lokr_w1": self.w1, "lokr_w2_a": self.up, "lokr_w2_b": self.down, "alpha": self.alpha}
        # The loader merges a w2 of three or five axes wrongly, and a flat one exactly.
        is_2d_convolution = len(self.group_shape) == 3
        w2 = self.up.view(-1, *self.group_shape) if is_2d_convolution else self.up
        return {"lokr_w1": self.w1, "lokr_w2": w2}

    def stored_parameters(self) -> dict[str, nn.Parameter]:
        parameters = {"w1": self.w1, "output_side": self.up}
        return parameters if self.full_matrix else parameters | {"w2_b": self.down}

    def change_norm(self) -> Tensor:
        if self.full_matrix:
            return self.w1.norm() * self.up.norm()
        return abs(self.alpha) / self.rank * self.w1.norm() * product_norm(self.up, self.down)

    def forward(self, x: Tensor) -> Tensor:
        """w2 acts on each group of channels alike, and w1 mixes the groups where they are narrowest."""
        y = self.layer.frozen(x)
        first_factor = self.scaled_up() if self.full_matrix else self.down
        groups = x.reshape(-1, self.group_shape[0], *x.shape[2:])  # [batch * in groups, group, *space]
        hidden = self.layer.with_weight(groups, first_factor.view(-1, *self.group_shape))
        hidden = hidden.unflatten(0, (len(x), -1))  # [batch, in groups, rows or rank, *space]
        hidden = torch.einsum("oi,bi...->bo...", self.w1.to(x.dtype), hidden)
        if not self.full_matrix:
            up = self.scaled_up(self.alpha / self.rank).to(x.dtype)
            hidden = torch.einsum("cr,bor...->boc...", up, hidden)
        return y + hidden.reshape(y.shape)
