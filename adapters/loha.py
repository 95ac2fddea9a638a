"""LoHa: ΔW = (a1 · b1) ⊙ (a2 · b2)."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ..runtime.backends import backend_for
from ..runtime.layers import FrozenLayer, FrozenLinear
from .base import Adapter, Tensors, optional_parameter, parameter, present, uniform
from .lora import lora_forward
from .settings import AdapterSettings
from .tucker import absorb_core, takes_core


class LoHa(Adapter, name="LoHa"):
    uses = {"alpha", "conv_alpha", "rank_stabilised", "lycoris_init", "tucker", "rank_dropout"}

    def __init__(self, layer: FrozenLayer, tensors: Tensors) -> None:
        super().__init__(layer, tensors)
        self.core1 = optional_parameter(tensors, "core1")
        self.core2 = optional_parameter(tensors, "core2")
        outputs = layer.shape[0]
        inputs = math.prod(layer.shape[1:]) if self.core1 is None else layer.shape[1]
        self.rank = len(tensors["hada_w1_b"])
        self.alpha = tensors.get("alpha", self.rank)
        self.up = parameter(tensors["hada_w1_a"], outputs, self.rank)  # a1
        self.b1 = parameter(tensors["hada_w1_b"], self.rank, inputs)
        self.a2 = parameter(tensors["hada_w2_a"], outputs, self.rank)
        self.b2 = parameter(tensors["hada_w2_b"], self.rank, inputs)
        # With `lycoris_init`, `limit_norm` lowers this factor on the change, and leaves the matrices as they are.
        self.shrinkage = optional_parameter(tensors, "shrinkage")
        if self.shrinkage is not None:
            self.shrinkage.requires_grad_(False)

    @staticmethod
    def initial_tensors(
        layer: FrozenLayer, rank: int, settings: AdapterSettings, generator: torch.Generator
    ) -> Tensors:
        outputs, channels, *kernel = layer.shape
        inputs = channels * math.prod(kernel)
        cores = ["core1", "core2"] if takes_core(layer, settings) else []
        columns = channels if cores else inputs
        if settings.lycoris_init:
            others = {
                "shrinkage": torch.ones(1),
                "hada_w1_b": torch.randn(rank, columns, generator=generator),
                "hada_w2_a": 0.1 * torch.randn(outputs, rank, generator=generator),
                "hada_w2_b": torch.randn(rank, columns, generator=generator),
                **{core: 0.1 * torch.randn(rank, rank, *kernel, generator=generator) for core in cores},
            }
        else:  # The second product starts with entries of about one, so the first learns at a LoRA's pace.
            others = {
                "hada_w1_b": uniform(generator, rank, columns),
                "hada_w2_a": uniform(generator, outputs, rank, gain=3 * rank**0.25),
                "hada_w2_b": uniform(generator, rank, columns, gain=inputs**0.5 / rank**0.25),
                **{core: uniform(generator, rank, rank, *kernel, gain=3**0.5) for core in cores},
            }
        return {"hada_w1_a": torch.zeros(outputs, rank), **others, "alpha": settings.alpha_at(rank)}

    @staticmethod
    def reads(tensors: Tensors) -> bool:
        return tensors.keys() - {"alpha"} == {"hada_w1_a", "hada_w1_b", "hada_w2_a", "hada_w2_b"}

    def export(self) -> Tensors:
        b1, b2 = self._whole_downs()
        a1 = self._shrunk(self.up)
        return {"hada_w1_a": a1, "hada_w1_b": b1, "hada_w2_a": self.a2, "hada_w2_b": b2, "alpha": self.alpha}

    @property
    def exports_products(self) -> bool:
        return self.core1 is not None

    def stored_parameters(self) -> dict[str, nn.Parameter]:
        optional = present({"core1": self.core1, "core2": self.core2, "shrinkage": self.shrinkage})
        return {"output_side": self.up, "b1": self.b1, "a2": self.a2, "b2": self.b2} | optional

    def change_norm(self) -> Tensor:
        b1, b2 = self._whole_downs()
        return abs(self.alpha) / self.rank * _Hadamard.apply(self._shrunk(self.up), b1, self.a2, b2).norm()

    def factors(self) -> Sequence[Tensor]:
        return super().factors() if self.shrinkage is None else [self.shrinkage]

    def _shrunk(self, a1: Tensor) -> Tensor:
        return a1 if self.shrinkage is None else a1 * self.shrinkage

    def _whole_downs(self) -> tuple[Tensor, Tensor]:
        """b1 and b2 as [rank, in * kernel]."""
        return absorb_core(self.core1, self.b1).flatten(1), absorb_core(self.core2, self.b2).flatten(1)

    def forward(self, x: Tensor) -> Tensor:
        """In whichever of two forms takes fewer multiplications."""
        layer = self.layer
        a1 = self._shrunk(self.scaled_up(self.alpha / self.rank))
        if self.rank_mask is not None:
            a1 = a1 * self.rank_mask[:, None]
        b1, b2 = self._whole_downs()
        outputs = len(a1)
        inputs = b1.shape[1]
        merge = _can_merge(layer, x)
        lora_cost = 3 * self.rank**2 * (inputs + outputs)
        dense_cost = (1 if merge else 3) * inputs * outputs

        if lora_cost <= dense_cost:
            # A LoRA of rank², whose factors pair every row of one product's with every row of the other's.
            down = (b1[:, None] * b2[None]).view(-1, *layer.shape[1:])
            up = (a1[:, :, None] * self.a2[:, None]).flatten(1)
            return lora_forward(layer, x, down, up)

        delta = _Hadamard.apply(a1, b1, self.a2, b2).view(layer.shape)
        if merge:
            return layer.add_base_loras(_MergedLinear.apply(x, delta, layer), x)
        return layer.frozen(x) + layer.with_weight(x, delta)


def _can_merge(layer: FrozenLayer, x: Tensor) -> bool:
    """In 16 bits, adding a small change to the weight would round it away."""
    return x.dtype == torch.float32 and isinstance(layer, FrozenLinear) and not layer.weight.rounds_activations


class _Hadamard(torch.autograd.Function):
    """(a1 · b1) ⊙ (a2 · b2). Backward makes the two products again, since each is as large as the weight."""

    @staticmethod
    def forward(ctx: Any, a1: Tensor, b1: Tensor, a2: Tensor, b2: Tensor) -> Tensor:
        ctx.save_for_backward(a1, b1, a2, b2)
        backend = backend_for(a1.device)
        return backend.linear(a1, b1.T).mul_(backend.linear(a2, b2.T))

    @staticmethod
    def backward(ctx: Any, grad_delta: Tensor) -> tuple[Tensor, ...]:
        a1, b1, a2, b2 = ctx.saved_tensors
        return *_factor_gradients(grad_delta, a1, b1, a2, b2), *_factor_gradients(grad_delta, a2, b2, a1, b1)


def _factor_gradients(grad_delta: Tensor, a: Tensor, b: Tensor, c: Tensor, d: Tensor) -> tuple[Tensor, Tensor]:
    """The gradients of a and b in (a · b) ⊙ (c · d)."""
    backend = backend_for(a.device)
    if backend.prefers_transposed_gradient(a.shape[0], b.shape[1]):  # then `grad_delta` is column-major
        grad_b, grad_a = _factor_gradients(grad_delta.T, b.T, a.T, d.T, c.T)
        return grad_a.T, grad_b.T
    grad_product = backend.linear(c, d.T).mul_(grad_delta)
    return backend.linear(grad_product, b), backend.linear(a.T, grad_product.T)


class _MergedLinear(torch.autograd.Function):
    """y = x (W + delta)ᵀ, in three products where apart they would take five. It holds W + delta until backward."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, delta: Tensor, layer: FrozenLinear) -> Tensor:
        weight = layer.weight
        merged = weight.plus(delta) if torch.compiler.is_compiling() else delta.add_(weight.dense(x.dtype))
        ctx.save_for_backward(x, merged)
        bias = None if layer.bias is None else layer.bias.to(x.dtype)
        return backend_for(x.device).linear(x, merged, bias)

    @staticmethod
    def backward(ctx: Any, grad_y: Tensor) -> tuple[Tensor | None, Tensor, None]:
        x, merged = ctx.saved_tensors
        backend = backend_for(x.device)
        grad_x = backend.linear(grad_y, merged.T) if ctx.needs_input_grad[0] else None
        return grad_x, backend.weight_gradient(grad_y, x), None
