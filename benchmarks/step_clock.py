"""A callback that times a run from outside."""

import statistics
import time
from itertools import pairwise

from graft.offload.executor import Executor
from graft.training.loop import Callback, Step
from graft.training.trainer import Trainer


class StepClock(Callback):
    """The time from the end of one step to the end of the next, so with all that happens between them."""

    def __init__(self) -> None:
        self._moments: list[float] = []
        self.executor: Executor | None = None

    def on_step(self, trainer: Trainer, step: Step) -> None:
        self._moments.append(time.perf_counter())
        self.executor = trainer.model.network.executor

    def median_seconds(self, after_step: int = 1) -> float:
        return statistics.median(later - earlier for earlier, later in pairwise(self._moments[after_step - 1 :]))
