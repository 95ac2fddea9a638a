"""Adafactor, which keeps only a row and a column of statistics for each matrix."""

from collections.abc import Sequence

import torch
from torch import nn
from torch.optim import Optimizer

from .base import Hyperparameters, OptimizerRecipe


class Adafactor(OptimizerRecipe, name="Adafactor"):
    state_size = 0.2
    uses = set()

    def build(self, parameters: Sequence[nn.Parameter], learning_rate: float, hyper: Hyperparameters) -> Optimizer:
        # Its step is relative to a tensor's size, or to the second eps if that is more. At 1, zeros can move.
        eps = None, 1.0
        return torch.optim.Adafactor(parameters, learning_rate, eps=eps, weight_decay=hyper.weight_decay)
