"""SGD with momentum, and with decoupled weight decay as AdamW has it."""

import math

import torch
from torch.optim import Optimizer

from .base import Hyperparameters, OptimizerRecipe

_FIRST_STEP = 0.2  # the size of the first update, as a share of AdamW's


class SGD(OptimizerRecipe, name="SGD"):
    state_size = 1
    uses = set()  # its momentum is fixed

    def library(self) -> type[Optimizer]:
        return torch.optim.SGD

    def options(self, hyper: Hyperparameters) -> dict[str, object]:
        # PyTorch adds SGD's decay to the gradient, where the large rate would make it swamp the rest.
        return {"momentum": 0.9, "weight_decay": 0}

    def default_rate(self, adamw_rate: float) -> None:
        """Gradients differ by orders of magnitude between models, so the first one sets the rate."""
        return None

    def step(self, optimizer: Optimizer, hyper: Hyperparameters, schedule_factor: float) -> None:
        (group,) = optimizer.param_groups
        parameters = [parameter for parameter in group["params"] if parameter.grad is not None]
        if group["peak_lr"] is None:
            gradients = [parameter.grad for parameter in parameters if parameter.grad.any()]
            if not gradients:
                return
            count = sum(gradient.numel() for gradient in gradients)
            root_mean_square = torch.nn.utils.get_total_norm(gradients).item() / math.sqrt(count)
            group["peak_lr"] = _FIRST_STEP * hyper.adamw_rate / root_mean_square
        if "weight_decay" not in hyper.arguments:  # which asks for PyTorch's kind
            torch._foreach_mul_(parameters, 1 - hyper.adamw_rate * schedule_factor * hyper.weight_decay)
        super().step(optimizer, hyper, schedule_factor)
