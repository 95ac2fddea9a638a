"""AdamW, with its state in 32 bits or in 8."""

from collections.abc import Sequence

import torch
from torch import nn
from torch.optim import Optimizer

from .base import Hyperparameters, OptimizerRecipe

_SECOND_BETA = 0.999


class AdamW(OptimizerRecipe, name="AdamW"):
    state_size = 2
    can_skip_on_device = True

    def build(self, parameters: Sequence[nn.Parameter], learning_rate: float, hyper: Hyperparameters) -> Optimizer:
        betas = hyper.momentum, _SECOND_BETA
        return torch.optim.AdamW(parameters, learning_rate, betas, weight_decay=hyper.weight_decay, fused=True)


class AdamW8bit(OptimizerRecipe, name="AdamW8bit"):
    state_size = 1
    package = "bitsandbytes"

    def build(self, parameters: Sequence[nn.Parameter], learning_rate: float, hyper: Hyperparameters) -> Optimizer:
        import bitsandbytes.optim

        betas = hyper.momentum, _SECOND_BETA
        return bitsandbytes.optim.AdamW8bit(parameters, learning_rate, betas=betas, weight_decay=hyper.weight_decay)
