"""Estimates when the run will end, with the previews, scores and checkpoints that are still to come."""

import statistics
from collections import deque
from time import monotonic

from ...training.loop import Step
from ...training.trainer import Trainer
from ..run import Run
from .base import RunCallback
from .triggers import preview_interval

_RECENT_STEPS = 50


class Timing(RunCallback):
    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._step_seconds: deque[float] = deque(maxlen=_RECENT_STEPS)

    def on_step(self, trainer: Trainer, step: Step) -> None:
        run = self.run
        if step.number == run.stored_step + 2:
            self._step_seconds.clear()  # the first step of a launch warms up
        self._step_seconds.append(step.seconds)

        steps = trainer.settings.steps
        saves = _times_due(step.number, steps, trainer.settings.save_every, run.control.should_save)
        previews = _times_due(step.number, steps, preview_interval(run), run.control.should_preview)
        latest = run.metrics.latest
        seconds = (steps - step.number) * statistics.fmean(self._step_seconds)
        seconds += saves * (run.checkpoints.seconds + latest.get("validation_seconds", 0))
        if run.job.previews:
            seconds += previews * latest.get("preview_seconds", 0)
        run.live.ends_at = monotonic() + seconds


def _times_due(step: int, steps: int, interval: int, is_due_now: bool) -> int:
    """From this step on, for something that also happens at the end."""
    if step == steps:
        return 1
    before_the_end = (steps - 1) // interval - step // interval if interval else 0
    return is_due_now + before_the_end + 1
