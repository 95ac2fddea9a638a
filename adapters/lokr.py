"""LoKr: ΔW = w1 ⊗ w2, where w1 is small, and w2 is a full matrix or has low rank."""

import math

import torch
from torch import Tensor, nn

from ..runtime.layers import FrozenLayer
from .base import (
    Adapter,
    Tensors,
    by_channel,
    largest_divisor,
    optional_parameter,
    parameter,
    present,
    product_norm,
    uniform,
)
from .settings import AdapterSettings
from .tucker import absorb_core, takes_core


class LoKr(Adapter, name="LoKr"):
    learning_rate = 1e-3
    uses = {"alpha", "conv_alpha", "rank_stabilised", "factor", "full_matrix"}
    uses |= {"lycoris_init", "decompose_both", "tucker", "rank_dropout"}

    def __init__(self, layer: FrozenLayer, tensors: Tensors) -> None:
        super().__init__(layer, tensors)
        outputs, inputs, *kernel = layer.shape
        # With `decompose_both`, the small matrix is w1 · w1_b.
        w1 = tensors["lokr_w1"]
        self.w1 = parameter(w1, *w1.shape)
        self.w1_b = optional_parameter(tensors, "w1_b")
        out_groups, in_groups = self._whole_w1().shape[:2]
        if outputs % out_groups or inputs % in_groups:
            raise RuntimeError(f"its lokr_w1 is {list(w1.shape)}")

        self.group_shape = (inputs // in_groups, *kernel)  # of one row of w2
        self.core = optional_parameter(tensors, "core")
        rows = outputs // out_groups
        columns = math.prod(self.group_shape) if self.core is None else self.group_shape[0]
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
        out_groups = group_count(outputs, settings)
        in_groups = group_count(inputs, settings)
        rows = outputs // out_groups
        channels = inputs // in_groups
        columns = channels * math.prod(kernel)
        alpha = settings.alpha_at(rank)

        if settings.lycoris_init:
            has_low_rank = 2 * rank < max(rows, channels)
        else:
            has_low_rank = rank * (rows + columns) < rows * columns
        if settings.full_matrix or not has_low_rank:
            w1 = uniform(generator, out_groups, in_groups)
            # The loader ignores alpha for a full matrix, so the scale goes into w1. LyCORIS ignores it too.
            scaled = w1 if settings.lycoris_init else w1 * alpha / rank
            return {"lokr_w1": scaled, "lokr_w2": torch.zeros(rows, columns)}

        if settings.decompose_both and 2 * rank < max(out_groups, in_groups):
            small = {"lokr_w1": uniform(generator, out_groups, rank), "w1_b": uniform(generator, rank, in_groups)}
        else:
            small = {"lokr_w1": uniform(generator, out_groups, in_groups)}
        large = _initial_w2(layer, (rows, rank, channels), settings, generator)
        return {**small, **large, "alpha": alpha}

    @staticmethod
    def reads(tensors: Tensors) -> bool:
        return tensors.keys() - {"alpha", "lokr_w1"} in ({"lokr_w2"}, {"lokr_w2_a", "lokr_w2_b"})

    def export(self) -> Tensors:
        w1 = self._whole_w1()
        if not self.full_matrix:
            return {"lokr_w1": w1, "lokr_w2_a": self.up, "lokr_w2_b": self._whole_down(), "alpha": self.alpha}
        # The loader merges a w2 of three or five axes wrongly, and a flat one exactly.
        is_2d_convolution = len(self.group_shape) == 3
        w2 = self.up.view(-1, *self.group_shape) if is_2d_convolution else self.up
        return {"lokr_w1": w1, "lokr_w2": w2}

    @property
    def exports_products(self) -> bool:
        return self.core is not None or self.w1_b is not None

    def stored_parameters(self) -> dict[str, nn.Parameter]:
        down = None if self.full_matrix else self.down
        return present({"w1": self.w1, "output_side": self.up, "w2_b": down, "w1_b": self.w1_b, "core": self.core})

    def change_norm(self) -> Tensor:
        """The norm of a Kronecker product is the product of the norms."""
        if self.full_matrix:
            return self._whole_w1().norm() * self.up.norm()
        return abs(self.alpha) / self.rank * self._whole_w1().norm() * product_norm(self.up, self._whole_down())

    def _whole_w1(self) -> Tensor:
        return self.w1 if self.w1_b is None else self.w1 @ self.w1_b

    def _whole_down(self) -> Tensor:
        """[rank, group * kernel]"""
        return absorb_core(self.core, self.down).flatten(1)

    def forward(self, x: Tensor) -> Tensor:
        """w2 acts on each group of channels alike, and w1 mixes the groups where they are narrowest."""
        y = self.layer.frozen(x)
        first_factor = self.scaled_up() if self.full_matrix else self._whole_down()
        groups = x.reshape(-1, self.group_shape[0], *x.shape[2:])  # [batch * in groups, group, *space]
        hidden = self.layer.with_weight(groups, first_factor.view(-1, *self.group_shape))
        hidden = hidden.unflatten(0, (len(x), -1))  # [batch, in groups, rows or rank, *space]
        hidden = torch.einsum("oi,bi...->bo...", self._whole_w1().to(x.dtype), hidden)
        if not self.full_matrix:
            up = self.scaled_up(self.alpha / self.rank).to(x.dtype)
            hidden = torch.einsum("cr,bor...->boc...", up, hidden)
        change = hidden.reshape(y.shape)
        return y + change if self.rank_mask is None else y + change * by_channel(self.rank_mask, y)


def group_count(channels: int, settings: AdapterSettings) -> int:
    """The size of w1 along an axis that has this many channels."""
    nearest_to_square = largest_divisor(channels, math.isqrt(channels))
    if not settings.factor:
        return nearest_to_square
    groups = largest_divisor(channels, settings.factor)
    if not settings.lycoris_init:
        return groups
    # LyCORIS never makes w1 the larger matrix.
    return min(groups, channels // groups if groups == settings.factor else nearest_to_square)


def _initial_w2(
    layer: FrozenLayer, sizes: tuple[int, int, int], settings: AdapterSettings, generator: torch.Generator
) -> Tensors:
    """The factors of a w2 of low rank."""
    rows, rank, channels = sizes
    kernel = layer.shape[2:]
    core = {"core": uniform(generator, rank, rank, *kernel)} if takes_core(layer, settings) else {}
    columns = channels if core else channels * math.prod(kernel)
    if not settings.lycoris_init:
        return {"lokr_w2_a": torch.zeros(rows, rank), "lokr_w2_b": uniform(generator, rank, columns), **core}
    # There the other factor starts at zero. Beside a core, up is drawn transposed, and so has another fan-in.
    up = uniform(generator, rank, rows).T if core else uniform(generator, rows, rank)
    return {"lokr_w2_a": up, "lokr_w2_b": torch.zeros(rank, columns), **core}
