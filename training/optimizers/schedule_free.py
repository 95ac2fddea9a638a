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

    def build(self, parameters: Sequence[nn.Parameter], learning_rate: float, hyper: Hyperparameters) -> Optimizer:
        import schedulefree

        optimizer = schedulefree.AdamWScheduleFree(parameters, learning_rate, weight_decay=hyper.weight_decay)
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

    def weight_copies(self, optimizer: Optimizer) -> Iterable[tuple[Tensor, Tensor]]:
        return [(parameter, state["z"]) for parameter, state in optimizer.state.items() if "z" in state]
