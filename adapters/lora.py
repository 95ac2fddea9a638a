"""LoRA: ΔW = up · down."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .base import Adapter, Layer, Tensors, parameter, uniform
from .settings import AdapterSettings


def whole_up(up: Tensor, alpha: float | None, start: int, outputs: int) -> Tensor:
    """A file's up for the outputs from `start` on, as a matrix for all of a layer's, with the scale in it."""
    up = up.flatten(1).float()
    return F.pad(up if alpha is None else up * (alpha / up.shape[1]), (0, 0, start, outputs - start - len(up)))


class LoRA(Adapter, name="LoRA"):
    uses = {"alpha", "conv_alpha", "rank_stabilised", "reduce_to_rank", "for_diffusers"}

    @staticmethod
    def start(layer: Layer, rank: int, settings: AdapterSettings, generator: torch.Generator) -> Tensors | None:
        down, up = uniform(generator, rank, *layer.shape[1:]), torch.zeros(layer.shape[0], rank)
        return {"lora_down.weight": down, "lora_up.weight": up, "alpha": settings.alpha_at(rank)}

    @staticmethod
    def reads(tensors: Tensors) -> bool:
        return tensors.keys() - {"alpha"} == {"lora_down.weight", "lora_up.weight"}

    def load(self, tensors: Tensors) -> None:
        rank = self.rank = len(tensors["lora_down.weight"])
        self.down = parameter(tensors["lora_down.weight"], rank, *self.layer.shape[1:])
        self.output_side = parameter(tensors["lora_up.weight"], self.layer.shape[0], rank)
        self.alpha = tensors.get("alpha", rank)

    @property
    def scale(self) -> float:
        return self.alpha / self.rank

    def forward(self, x: Tensor) -> Tensor:
        return self.layer.low_rank(x, self.down, self.scaled(self.scale))

    def export(self) -> Tensors:
        up = self.output_side.view(*self.output_side.shape, *[1] * (self.down.ndim - 2))
        return {"lora_down.weight": self.down, "lora_up.weight": up, "alpha": self.alpha}
