"""Lion, which steps by the sign of its momentum."""

from torch.optim import Optimizer

from .base import OptimizerRecipe


class Lion(OptimizerRecipe, name="Lion"):
    state_size = 1
    package = "lion_pytorch"
    uses = set()
    fixed = {"use_triton": False}

    def library(self) -> type[Optimizer]:
        import lion_pytorch

        return lion_pytorch.Lion

    def default_rate(self, adamw_rate: float) -> float:
        return adamw_rate / 3  # every value moves by the whole rate
