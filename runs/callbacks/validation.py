"""Scores the validation data before training, at each checkpoint and at the end."""

from ...training.loop import Step
from ...training.trainer import Trainer
from ...training.validation import validation_loss
from .base import RunCallback


class Validation(RunCallback):
    def on_start(self, trainer: Trainer) -> None:
        self._score(trainer)

    def on_step(self, trainer: Trainer, step: Step) -> None:
        if self.run.control.should_save:
            self._score(trainer)

    def on_end(self, trainer: Trainer) -> None:
        self._score(trainer)

    def _score(self, trainer: Trainer) -> None:
        data = self.run.job.data
        metrics = self.run.metrics
        if not data.with_role("validation") or metrics.at(trainer.steps_done, "validation") is not None:
            return
        with trainer.optimizers.averaged():
            loss = trainer.memory.retry_on_oom(lambda: validation_loss(trainer.model, data))
        metrics.add(trainer.steps_done, validation=loss)
