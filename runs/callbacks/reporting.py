"""Writes the last report of a launch. The earlier ones are written after each checkpoint, in its thread."""

from ...training.trainer import Trainer
from .base import RunCallback
from .validation import score


class Reporting(RunCallback):
    def on_end(self, trainer: Trainer) -> None:
        self.run.write_report(self.run.metrics.records)

    def on_error(self, trainer: Trainer, error: BaseException) -> None:
        """The checkpoint that stopping has saved is scored last of all, so that a second Cancel loses nothing."""
        run = self.run
        run.write_report(run.metrics.records)
        if trainer.steps_done in run.folder.checkpoints() and trainer.safe_to_save and score(run):
            run.write_report(run.metrics.records)
