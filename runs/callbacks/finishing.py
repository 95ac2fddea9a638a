"""Ends the run early when the panel's Finish button has been pressed."""

from ...training.loop import Step
from ...training.trainer import Trainer
from .base import RunCallback


class Finishing(RunCallback):
    def on_step(self, trainer: Trainer, step: Step) -> None:
        if self.run.live.take("finish"):
            self.run.control.should_stop = True
