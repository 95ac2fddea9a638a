"""DoRA: W' = m ⊙ (W + ΔW) / ‖W + ΔW‖, with a LoRA as ΔW and a trained magnitude m.

New adapters have a magnitude for each input, which every version of ComfyUI's loader reads as the paper has it. A
file with one for each output continues as that loader reads it now, divided by ‖W‖.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ..runtime.formats import FrozenWeight
from ..runtime.layers import FrozenLayer
from .base import Tensors, by_channel, without_bias
from .lora import LoRA
from .settings import AdapterSettings

_EPSILON = torch.finfo(torch.float32).eps  # the loader's


class DoRA(LoRA, name="DoRA"):
    uses = {"alpha", "conv_alpha", "rank_stabilised", "tucker", "rank_dropout"}
    additive = False

    squared_norms: Tensor  # of W, for each channel that has a magnitude
    initial_magnitude: Tensor

    def __init__(self, layer: FrozenLayer, tensors: Tensors) -> None:
        super().__init__(layer, tensors)
        stored = tensors.get("dora_scale")
        self.per_output = stored is not None and len(stored) == layer.shape[0]
        axis = 0 if self.per_output else 1
        self.file_shape = [size if index == axis else 1 for index, size in enumerate(layer.shape)]
        if stored is not None and list(stored.shape) != self.file_shape:
            raise RuntimeError(f"its dora_scale is {list(stored.shape)}")

        squared_norms = layer.dense_weight().square().movedim(axis, 0).flatten(1).sum(1)
        initial = squared_norms.sqrt() + _EPSILON if stored is None else stored.float().flatten()
        self.register_buffer("squared_norms", squared_norms)
        self.register_buffer("initial_magnitude", initial)
        # m is trained as a relative change, so that weight decay spares m itself.
        self.magnitude_change = nn.Parameter(torch.zeros(layer.shape[axis]))

    @staticmethod
    def initial_tensors(
        layer: FrozenLayer, rank: int, settings: AdapterSettings, generator: torch.Generator
    ) -> Tensors | None:
        if layer.shape[0] == 1:  # the loader could not tell the two kinds of magnitude apart
            return None
        return LoRA.initial_tensors(layer, rank, settings, generator)

    @staticmethod
    def reads(tensors: Tensors) -> bool:
        return tensors.keys() - {"alpha"} == {"lora_down.weight", "lora_up.weight", "dora_scale"}

    def export(self) -> Tensors:
        return {**super().export(), "dora_scale": self._magnitude().view(self.file_shape)}

    def stored_parameters(self) -> dict[str, nn.Parameter]:
        return super().stored_parameters() | {"growth": self.magnitude_change}

    def matrices(self) -> Sequence[Tensor]:
        """None: the norms use them too, and a joint cast would sum their gradients in another order."""
        return ()

    def factors(self) -> Sequence[Tensor]:
        """Those of the LoRA. As in LyCORIS, the magnitude has no limit."""
        return list(super().stored_parameters().values())

    def forward(self, x: Tensor) -> Tensor:
        squared_norms = self.squared_norms if self.per_output else self._adapted_squared_norms(x.dtype)
        norms = squared_norms.clamp(min=1e-20).sqrt() + _EPSILON
        # Less one, which 16 bits would round a small change to.
        change = by_channel(self.gated(self._magnitude() / norms - 1), x)
        if self.per_output:
            y = super().forward(x)
            return torch.addcmul(y, without_bias(self.layer, y), change)
        return super().forward(_ScaleByOnePlus.apply(x, change))

    def _magnitude(self) -> Tensor:
        return self.initial_magnitude * (1 + self.magnitude_change)

    def _adapted_squared_norms(self, dtype: torch.dtype) -> Tensor:
        """‖W + up · down‖² for each input, from products that have only `rank` rows."""
        down, up = self._down_and_up()
        down = down.flatten(1)  # [rank, in * kernel]
        terms = 2 * _times_base_weight(up.T.to(dtype), self.layer) + (up.T @ up) @ down
        return self.squared_norms + (terms * down).sum(0).view(len(self.squared_norms), -1).sum(1)


def _times_base_weight(matrix: Tensor, layer: FrozenLayer) -> Tensor:
    """`matrix @ W` for a matrix [rank, out], with the base LoRAs counted into W."""
    result = _TimesFrozenWeight.apply(matrix, layer.weight)
    for down, up in layer.base_loras:
        result = result + matrix @ up.to(matrix.dtype) @ down.flatten(1).to(matrix.dtype)
    return result


class _TimesFrozenWeight(torch.autograd.Function):
    """`matrix @ W` is a linear layer's backward pass, so its own backward pass is that layer's forward."""

    @staticmethod
    def forward(ctx: Any, matrix: Tensor, weight: FrozenWeight) -> Tensor:
        ctx.weight = weight
        return weight.exact_matmul_backward(matrix)

    @staticmethod
    def backward(ctx: Any, grad_result: Tensor) -> tuple[Tensor, None]:
        return ctx.weight.exact_matmul(grad_result), None


class _ScaleByOnePlus(torch.autograd.Function):
    """`x * (1 + change)`, with half the passes over x that autograd's own backward takes."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, change: Tensor) -> Tensor:
        ctx.save_for_backward(x, change)
        return torch.addcmul(x, x, change)

    @staticmethod
    def backward(ctx: Any, grad_result: Tensor) -> tuple[Tensor, Tensor]:
        x, change = ctx.saved_tensors
        grad_change = (grad_result * x).sum_to_size(change.shape)
        return torch.addcmul(grad_result, grad_result, change), grad_change
