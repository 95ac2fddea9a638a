"""AdamW, with its state in 32 bits or in 8."""

import torch
from torch.optim import Optimizer

from .base import Hyperparameters, OptimizerRecipe

_SECOND_BETA = 0.999


def _adamw_options(hyper: Hyperparameters) -> dict[str, object]:
    return {"betas": (hyper.momentum, _SECOND_BETA), "weight_decay": hyper.weight_decay}


class AdamW(OptimizerRecipe, name="AdamW"):
    state_size = 2
    can_skip_on_device = True
    fixed = {"fused": True}

    def library(self) -> type[Optimizer]:
        return torch.optim.AdamW

    def options(self, hyper: Hyperparameters) -> dict[str, object]:
        return _adamw_options(hyper)


class AdamW8bit(OptimizerRecipe, name="AdamW8bit"):
    state_size = 1
    package = "bitsandbytes"
    may_need_gpu = True

    def library(self) -> type[Optimizer]:
        import bitsandbytes.optim

        return bitsandbytes.optim.AdamW8bit

    def options(self, hyper: Hyperparameters) -> dict[str, object]:
        return _adamw_options(hyper)
