"""Adafactor, which keeps only a row and a column of statistics for each matrix.

PyTorch's and transformers' differ in the size of a step. kohya and ai-toolkit train with the second.
"""

from collections.abc import Mapping
from typing import ClassVar

import torch
from torch.optim import Optimizer

from .arguments import Value
from .base import Hyperparameters, OptimizerRecipe


class Adafactor(OptimizerRecipe, name="Adafactor"):
    state_size = 0.2
    uses = set()

    def library(self) -> type[Optimizer]:
        return torch.optim.Adafactor

    def options(self, hyper: Hyperparameters) -> dict[str, object]:
        # Its step is relative to a tensor's size, or to the second eps if that is more. At 1, zeros can move.
        return {"eps": (None, 1.0), "weight_decay": hyper.weight_decay}


class TransformersAdafactor(OptimizerRecipe, name="Adafactor (transformers)"):
    state_size = 0.2
    package = "transformers"
    uses = set()
    fixed: ClassVar[Mapping[str, Value]] = {"relative_step": False}
    advice = {"relative_step": "For that, choose the optimiser Adafactor (relative step)."}

    def library(self) -> type[Optimizer]:
        import transformers.optimization

        return transformers.optimization.Adafactor

    def options(self, hyper: Hyperparameters) -> dict[str, object]:
        return {"scale_parameter": False, "weight_decay": hyper.weight_decay}


class RelativeAdafactor(TransformersAdafactor, name="Adafactor (relative step)"):
    """The paper's: a step is a share of the tensor's size, and that share follows a schedule of its own."""

    finds_own_rate = True
    takes_rate = False
    fixed = {"relative_step": True, "lr": None}
    advice = {"relative_step": "For that, choose the optimiser Adafactor (transformers)."}

    def options(self, hyper: Hyperparameters) -> dict[str, object]:
        return {"weight_decay": hyper.weight_decay}

    def default_rate(self, adamw_rate: float) -> None:
        return None

    def lora_plus_multipliers(self, ratio: float) -> tuple[float, float]:
        return 1, 1

    def step(self, optimizer: Optimizer, hyper: Hyperparameters, schedule_factor: float) -> None:
        optimizer.step()
