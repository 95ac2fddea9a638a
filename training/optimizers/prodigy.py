"""Prodigy and D-Adaptation, which estimate their own rate. The rate that they are given multiplies that."""

from torch.optim import Optimizer

from .base import Hyperparameters, OptimizerRecipe


class _RateEstimating(OptimizerRecipe):
    uses = {"joint_estimate"}
    finds_own_rate = True
    fixed = {"fsdp_in_use": False}

    def default_rate(self, adamw_rate: float) -> float:
        return 1

    def check_rate(self, widget: str, rate: float) -> None:
        if 0 < rate < 0.1:
            raise ValueError(
                f"{self.name} finds its own rate and multiplies it by `{widget}`, so at {rate:g} it would learn "
                f"nothing. Set `{widget}` to 0 or 1."
            )

    def lora_plus_multipliers(self, ratio: float) -> tuple[float, float]:
        return 1 / ratio, 1  # above 1, it is unstable


class Prodigy(_RateEstimating, name="Prodigy"):
    state_size = 4
    package = "prodigyopt"

    def library(self) -> type[Optimizer]:
        import prodigyopt

        return prodigyopt.Prodigy

    def options(self, hyper: Hyperparameters) -> dict[str, object]:
        return {"weight_decay": hyper.weight_decay, "safeguard_warmup": True, "use_bias_correction": True}


class DAdaptAdam(_RateEstimating, name="DAdaptAdam"):
    state_size = 3
    package = "dadaptation"

    def library(self) -> type[Optimizer]:
        import dadaptation

        return dadaptation.DAdaptAdam

    def options(self, hyper: Hyperparameters) -> dict[str, object]:
        # Without bias correction its first steps are many times too large, and a short run diverges.
        return {"weight_decay": hyper.weight_decay, "decouple": True, "use_bias_correction": True}
