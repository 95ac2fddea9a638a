"""LoRA: ΔW = up · down."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..runtime.backends import backend_for
from ..runtime.layers import FrozenLayer, FrozenLinear
from ..runtime.rerun import stops_after_saving
from .base import Adapter, Tensors, optional_parameter, parameter, present, product_norm, uniform
from .settings import AdapterSettings
from .tucker import absorb_core, takes_core


class LoRA(Adapter, name="LoRA"):
    uses = {"alpha", "conv_alpha", "rank_stabilised", "tucker", "rank_dropout", "reduce_to_rank", "for_diffusers"}

    def __init__(self, layer: FrozenLayer, tensors: Tensors) -> None:
        super().__init__(layer, tensors)
        self.rank = len(tensors["lora_down.weight"])
        self.alpha = tensors.get("alpha", self.rank)
        self.core = optional_parameter(tensors, "core")
        inputs = layer.shape[1:] if self.core is None else layer.shape[1:2]
        self.down = parameter(tensors["lora_down.weight"], self.rank, *inputs)
        self.up = parameter(tensors["lora_up.weight"], layer.shape[0], self.rank)

    @staticmethod
    def initial_tensors(
        layer: FrozenLayer, rank: int, settings: AdapterSettings, generator: torch.Generator
    ) -> Tensors | None:
        outputs, inputs, *kernel = layer.shape
        if takes_core(layer, settings):
            down = {
                "lora_down.weight": uniform(generator, rank, inputs),
                "core": uniform(generator, rank, rank, *kernel),
            }
        else:
            down = {"lora_down.weight": uniform(generator, rank, inputs, *kernel)}
        return {**down, "lora_up.weight": torch.zeros(outputs, rank), "alpha": settings.alpha_at(rank)}

    @staticmethod
    def reads(tensors: Tensors) -> bool:
        return tensors.keys() - {"alpha"} == {"lora_down.weight", "lora_up.weight"}

    def export(self) -> Tensors:
        down = self.whole_down()
        kernel = [1] * (down.ndim - 2)
        up = self.up.view(*self.up.shape, *kernel)
        return {"lora_down.weight": down, "lora_up.weight": up, "alpha": self.alpha}

    @property
    def exports_products(self) -> bool:
        return self.core is not None

    def stored_parameters(self) -> dict[str, nn.Parameter]:
        # `output_side` is the stored format's word for up.
        return present({"down": self.down, "output_side": self.up, "core": self.core})

    def draw_rank_mask(self, share: float, rng: np.random.Generator) -> np.ndarray:
        """As in kohya, one for each rank. Those that stay make up for the others."""
        return (rng.random(self.rank) >= share) / (1 - share)

    def change_norm(self) -> Tensor:
        return abs(self.alpha) / self.rank * product_norm(self.up, self.whole_down().flatten(1))

    def whole_down(self) -> Tensor:
        """[rank, in, *kernel]"""
        return absorb_core(self.core, self.down)

    def matrices(self) -> Sequence[Tensor]:
        return self._down_and_up()

    def _down_and_up(self) -> tuple[Tensor, Tensor]:
        """As this step uses them."""
        up = self.scaled_up(self.alpha / self.rank)
        return self.whole_down(), up if self.rank_mask is None else up * self.rank_mask

    def forward(self, x: Tensor) -> Tensor:
        is_cast = bool(self.cast) and self.cast[0].dtype == x.dtype
        down, up = self.cast if is_cast else self._down_and_up()
        return lora_forward(self.layer, x, down, up)


def lora_forward(layer: FrozenLayer, x: Tensor, down: Tensor, up: Tensor) -> Tensor:
    """The layer's output with `up @ down` added to its weight. down is [rank, in, *kernel], and up [out, rank]."""
    if isinstance(layer, FrozenLinear):
        will_save = torch.is_grad_enabled() and up.requires_grad and not torch.compiler.is_compiling()
        is_unread = will_save and stops_after_saving(_LinearWithLoRA.SAVES)
        return layer.add_base_loras(_LinearWithLoRA.apply(x, down, up, layer, is_unread), x)
    return layer.add_lora(layer.frozen(x), x, down, up)


class _LinearWithLoRA(torch.autograd.Function):
    """y = x Wᵀ + (x downᵀ) upᵀ as one autograd node. Unfused it is eight, whose overhead dominates on a fast GPU."""

    SAVES = 4  # tensors

    @staticmethod
    def forward(ctx: Any, x: Tensor, down: Tensor, up: Tensor, layer: FrozenLinear, is_unread: bool) -> Tensor:
        backend = backend_for(x.device)
        down = down.to(x.dtype)
        up = up.to(x.dtype)
        hidden = backend.linear(x, down)  # [tokens, rank]
        ctx.save_for_backward(hidden, down, up, x)
        ctx.weight = layer.weight  # fetched again in backward
        ctx.backend = backend
        if is_unread:
            return x.new_empty(len(x), len(up))
        y = layer.weight.matmul(x, layer.bias)  # [tokens, out]
        return backend.add_product(y, hidden, up.T)

    @staticmethod
    def backward(ctx: Any, grad_y: Tensor) -> tuple[Tensor | None, Tensor, Tensor, None, None]:
        hidden, down, up, x = ctx.saved_tensors
        backend = ctx.backend
        grad_hidden = backend.linear(grad_y, backend.transpose(up))
        grad_x = None
        if ctx.needs_input_grad[0]:
            grad_x = backend.add_product(ctx.weight.matmul_backward(grad_y), grad_hidden, down)
        return grad_x, backend.weight_gradient(grad_hidden, x), backend.weight_gradient(grad_y, hidden), None, None


def padded_up(up: Tensor, alpha: float | None, start: int, outputs: int) -> Tensor:
    """A file's up for the outputs from `start` on, as [outputs, rank] for the whole layer, with the scale in it."""
    up = up.flatten(1).float()
    rows, rank = up.shape
    if alpha is not None:
        up = up * (alpha / rank)
    return F.pad(up, (0, 0, start, outputs - start - rows))
