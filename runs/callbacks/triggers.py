"""Decides after each step whether to save and whether to preview: by the intervals, and by the panel's buttons."""

from ...training.loop import Step
from ...training.trainer import Trainer
from ..run import Run
from .base import RunCallback


class Triggers(RunCallback):
    def on_step(self, trainer: Trainer, step: Step) -> None:
        run = self.run
        run.control.should_save = run.live.take("save") or _is_due(step, trainer.settings.save_every)
        run.control.should_preview = False
        if trainer.is_on_trial:  # a press of the button waits for the winner
            return
        run.control.should_preview = run.live.take("preview") or _is_due(step, preview_interval(run))


def preview_interval(run: Run) -> int:
    own = run.job.previews.settings.every if run.job.previews else 0
    return own or run.job.trainer.settings.save_every


def _is_due(step: Step, interval: int) -> bool:
    return interval > 0 and step.number % interval == 0
