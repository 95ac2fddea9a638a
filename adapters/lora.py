"""LoRA: ΔW = up · down."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..runtime.backends import backend_for
from ..runtime.layers import FrozenLayer, FrozenLinear
from ..runtime.rerun import stops_after_saving
from .base import Adapter, Tensors, parameter, product_norm, uniform
from .settings import AdapterSettings


class LoRA(Adapter, name="LoRA"):
    uses = {"alpha", "conv_alpha", "rank_stabilised", "reduce_to_rank", "for_diffusers"}

    def __init__(self, layer: FrozenLayer, tensors: Tensors) -> None:
        super().__init__(layer, tensors)
        self.rank = len(tensors["lora_down.weight"])
        self.alpha = tensors.get("alpha", self.rank)
        self.down = parameter(tensors["lora_down.weight"], self.rank, *layer.shape[1:])
        self.up = parameter(tensors["lora_up.weight"], layer.shape[0], self.rank)

    @staticmethod
    def initial_tensors(
        layer: FrozenLayer, rank: int, settings: AdapterSettings, generator: torch.Generator
    ) -> Tensors | None:
        return {
            "lora_down.weight": uniform(generator, rank, *layer.shape[1:]),
            "lora_up.weight": torch.zeros(layer.shape[0], rank),
            "alpha": settings.alpha_at(rank),
        }

    @staticmethod
    def reads(tensors: Tensors) -> bool:
        return tensors.keys() - {"alpha"} == {"lora_down.weight", "lora_up.weight"}

    def export(self) -> Tensors:
        kernel = [1] * (self.down.ndim - 2)
        up = self.up.view(*self.up.shape, *kernel)
        return {"lora_down.weight": self.down, "lora_up.weight": up, "alpha": self.alpha}

    def stored_parameters(self) -> dict[str, nn.Parameter]:
        return {"down": self.down, "output_side": self.up}  # `output_side` is the stored format's word for up

    def matrices(self) -> Sequence[Tensor]:
        return self._factors()

    def change_norm(self) -> Tensor:
        return abs(self.alpha) / self.rank * product_norm(self.up, self.down.flatten(1))

    def _factors(self) -> tuple[Tensor, Tensor]:
        return self.down, self.scaled_up(self.alpha / self.rank)

    def forward(self, x: Tensor) -> Tensor:
        is_cast = bool(self.cast) and self.cast[0].dtype == x.dtype
        down, up = self.cast if is_cast else self._factors()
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
