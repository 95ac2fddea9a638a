"""Writes the final report. The earlier ones are written after each checkpoint, in the checkpoint's thread."""

from ...training.trainer import Trainer
from .base import RunCallback


class Reporting(RunCallback):
    def on_end(self, trainer: Trainer) -> None:
        self.run.report.write(self.run.metrics.records)
