"""Puts back what is deleted from the run's folder while it trains."""

import time

from ...training.loop import Step
from ...training.trainer import Trainer
from ..run import Run
from .base import RunCallback

_INTERVAL = 1  # seconds between looks, which are slow on a network drive


class Mending(RunCallback):
    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._looked_at = time.monotonic()

    def on_step(self, trainer: Trainer, step: Step) -> None:
        control = self.run.control
        if control.should_save or time.monotonic() > self._looked_at + _INTERVAL:
            self._mend()
            control.should_save |= self.run.checkpoints.has_lost_the_latest()

    def on_end(self, trainer: Trainer) -> None:
        self._mend()

    def on_error(self, trainer: Trainer, error: BaseException) -> None:
        self._mend()

    def _mend(self) -> None:
        self._looked_at = time.monotonic()
        had_lost_files = self.run.claim.mend()
        had_lost_metrics = self.run.metrics.mend()
        if had_lost_files or had_lost_metrics:
            self.run.notify("Some of this run's files were deleted. What it needs to go on has been written again.")
