"""Schedule-free AdamW, whose result is an average of its own iterates."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer

from .base import Hyperparameters, OptimizerRecipe


class ScheduleFreeAdamW(OptimizerRecipe, name="schedule-free AdamW"):
    state_size = 2
    package = "schedulefree"
    uses = set()
    has_own_average = True

    def library(self) -> type[Optimizer]:
        import schedulefree

        return schedulefree.AdamWScheduleFree

    def build(self, parameters: Sequence[nn.Parameter], learning_rate: float, hyper: Hyperparameters) -> Optimizer:
        optimizer: Any = super().build(parameters, learning_rate, hyper)
        optimizer.train()
        return optimizer

    def default_rate(self, adamw_rate: float) -> float:
        return 3 * adamw_rate

    @contextmanager
    def averaged(self, optimizer: Any) -> Iterator[None]:
        optimizer.eval()
        try:
            yield
        finally:
            optimizer.train()

    @contextmanager
    def constraining(self, optimizer: Optimizer) -> Iterator[None]:
        """The iterate is `z`. The parameters are a blend of it and its average, so they take a share of a change."""
        (group,) = optimizer.param_groups
        copies = list(self.weight_copies(optimizer))
        blends = [parameter.clone() for parameter, _ in copies]
        for parameter, iterate in copies:
            parameter.copy_(iterate)
        yield
        for (parameter, iterate), blend in zip(copies, blends, strict=True):
            blend.add_(parameter - iterate, alpha=_share_in_the_blend(group))
            iterate.copy_(parameter)
            parameter.copy_(blend)

    def weight_copies(self, optimizer: Optimizer) -> Iterable[tuple[Tensor, Tensor]]:
        return [(parameter, state["z"]) for parameter, state in optimizer.state.items() if "z" in state]


def _share_in_the_blend(group: dict[str, Any]) -> float:
    """Of the latest iterate: directly, and through the average."""
    weight = group["k"] ** group["r"] * group["lr_max"] ** group["weight_lr_power"]
    share_in_the_average = weight / group["weight_sum"] if weight else 0
    return 1 - group["betas"][0] * (1 - share_in_the_average)
