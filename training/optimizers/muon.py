"""Muon, which orthogonalises the update of each matrix."""

import torch
from torch import nn
from torch.optim import Optimizer

from .base import Hyperparameters, OptimizerRecipe


class Muon(OptimizerRecipe, name="Muon"):
    state_size = 2
    uses = {"momentum"}  # in the AdamW that takes what Muon does not support

    def library(self) -> type[Optimizer]:
        return torch.optim.Muon

    def options(self, hyper: Hyperparameters) -> dict[str, object]:
        return {"weight_decay": hyper.weight_decay, "adjust_lr_fn": "match_rms_adamw"}

    def default_rate(self, adamw_rate: float) -> float:
        return 3 * adamw_rate

    def missing_requirement(self) -> str | None:
        if hasattr(torch.optim, "Muon"):
            return None
        return f"Muon needs a newer PyTorch than {torch.__version__}. Update ComfyUI's, or choose another."

    def supports(self, parameter: nn.Parameter, is_adapter: bool) -> bool:
        return is_adapter and parameter.ndim == 2  # a token's vectors have two axes too, but are no layer's matrix
