"""Scores the validation data before training, at each checkpoint and at the end."""

from time import perf_counter

from ...training.loop import Step
from ...training.trainer import Trainer
from ...training.validation import model_alone, validation_loss
from ..run import Run
from .base import RunCallback


class Validation(RunCallback):
    def on_start(self, trainer: Trainer) -> None:
        self._score_model_alone(trainer)
        score(self.run)

    def on_step(self, trainer: Trainer, step: Step) -> None:
        if self.run.control.should_save:
            score(self.run)

    def on_end(self, trainer: Trainer) -> None:
        score(self.run)

    def _score_model_alone(self, trainer: Trainer) -> None:
        """For a run that starts from a file or from another run. In any other, step 0 is the model alone."""
        run = self.run
        starts_adapted = run.job.recognition.fork or trainer.model.context.continued_file
        if not starts_adapted or not run.job.data.with_role("validation") or "baseline" in run.metrics.latest:
            return
        with model_alone(trainer.model):
            run.metrics.add(trainer.steps_done, baseline=_loss(run))


def score(run: Run) -> bool:
    """Scores the weights as they are now. Returns False if there is no need."""
    trainer = run.job.trainer
    is_scored = run.metrics.at(trainer.steps_done, "validation") is not None
    if is_scored or trainer.is_on_trial or not run.job.data.with_role("validation"):
        return False
    began = perf_counter()
    with trainer.optimizers.averaged():
        loss = _loss(run)
    run.metrics.add(trainer.steps_done, validation=loss, validation_seconds=round(perf_counter() - began, 3))
    return True


def _loss(run: Run) -> float | None:
    trainer = run.job.trainer
    with run.live.doing("Scoring the validation data"):
        return trainer.memory.retry_on_oom(lambda: validation_loss(trainer.model, run.job.data))
