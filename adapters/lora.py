"""LoRA: ΔW = up · down."""

import torch
from torch import Tensor

from .base import Adapter, uniform, zeros


class LoRA(Adapter, name="LoRA"):
    learning_rate = 1e-4

    def build(self, generator: torch.Generator) -> None:
        outputs, *inputs = self.layer.shape
        self.down = uniform(generator, self.rank, *inputs)
        self.up = zeros(outputs, self.rank)

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        return self.layer.add_mixed(y, self.layer.apply(x, self.down), self.up)

    def export(self) -> dict[str, Tensor]:
        up = self.up.view(*self.up.shape, *[1] * (self.down.ndim - 2))
        return {"lora_down.weight": self.down, "lora_up.weight": up, "alpha": super().export()["alpha"]}
