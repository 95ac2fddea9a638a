"""Prodigy, which finds its own learning rate. The rate that it is given multiplies that."""

from collections.abc import Sequence

from torch import nn
from torch.optim import Optimizer

from .base import Hyperparameters, OptimizerRecipe


class Prodigy(OptimizerRecipe, name="Prodigy"):
    state_size = 4
    package = "prodigyopt"
    uses = set()
    finds_own_rate = True

    def build(self, parameters: Sequence[nn.Parameter], learning_rate: float, hyper: Hyperparameters) -> Optimizer:
        import prodigyopt

        return prodigyopt.Prodigy(
            parameters, learning_rate, weight_decay=hyper.weight_decay, safeguard_warmup=True, use_bias_correction=True
        )

    def default_rate(self, adamw_rate: float) -> float:
        return 1

    def check_rate(self, widget: str, rate: float) -> None:
        if 0 < rate < 0.1:
            raise ValueError(
                f"Prodigy finds its own rate and multiplies it by `{widget}`, so at {rate:g} it would learn nothing. "
                f"Set `{widget}` to 0 or 1."
            )

    def lora_plus_multipliers(self, ratio: float) -> tuple[float, float]:
        return 1 / ratio, 1  # above 1, it is unstable
