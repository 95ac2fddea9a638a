"""Ends a run whose weights have gone bad although its loss is still finite, and keeps the last good ones."""

import math
from collections.abc import Sequence
from functools import cached_property

from ...dataset.data import Example
from ...training.divergence import Diverged
from ...training.loop import Step
from ...training.trainer import Trainer
from ...training.validation import fixed_loss, model_alone
from ..checkpoints import Checkpoint
from ..run import Run
from .base import RunCallback

_PASSES = 4  # forward passes in a check
_FIRST_CHECK = 25  # steps. Before that, a good run may still be worse than the model alone.
_LONGEST_GAP = 250  # steps between checks
_SECOND_CHANCE = 20  # steps in which a spike may pass


class DivergenceCheck(RunCallback):
    """It scores a few training samples at fixed noise: early on, before each checkpoint, and at the end.

    A search that stops early scores the held-out pictures instead, and goes back by itself.
    """

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._monitor = run.job.trainer.monitor
        self._due = max(run.stored_step + _SECOND_CHANCE, _FIRST_CHECK)
        self._unsaved: Checkpoint | None = None  # of the last good step, if the run did not save one

    def on_step(self, trainer: Trainer, step: Step) -> None:
        control = self.run.control
        monitor = self._monitor
        was_bad = monitor.bad_loss is not None
        is_due = step.number >= self._due or (control.should_save and not was_bad)
        if is_due:
            self._check(trainer)
        if monitor.bad_loss is not None:
            control.should_save = False
            control.should_stop |= was_bad and is_due
        elif monitor.good_step == step.number:
            control.should_save |= was_bad  # in place of the one that was held back
            is_saved = control.should_save or step.number == trainer.settings.steps
            self._unsaved = None if is_saved else self.run.checkpoint()

    def on_end(self, trainer: Trainer) -> None:
        monitor = self._monitor
        if monitor.bad_loss is None and monitor.good_step != trainer.steps_done:
            self._check(trainer)
        if monitor.bad_loss is None:
            return
        sentences = [
            f"The run has diverged: by step {trainer.steps_done:,}, the loss on a few of its pictures is "
            f"{monitor.bad_loss:.3g}, where it has been {monitor.lowest_loss:.3g}."
        ]
        self.run.checkpoints.wait()
        if self._unsaved or monitor.good_step in self.run.folder.checkpoints():
            sentences.append(f"Step {monitor.good_step:,}, its last good state, is kept.")
        sentences.append("Lower the learning rate, or connect Search Settings to find one.")
        raise Diverged(" ".join(sentences), trainer.steps_done)

    def on_error(self, trainer: Trainer, error: BaseException) -> None:
        has_gone_bad = isinstance(error, Diverged) or self._monitor.bad_loss is not None
        if has_gone_bad and self._unsaved:
            self.run.checkpoints.save(self._unsaved, afterwards=lambda: None)

    def _check(self, trainer: Trainer) -> None:
        step = trainer.steps_done
        search = trainer.settings.search
        if trainer.is_on_trial or (search and search.stop_early) or step < _FIRST_CHECK:
            return
        with trainer.optimizers.averaged():
            loss = self._loss()
        is_good = self._monitor.judge(step, loss, self._loss_of_model_alone)
        self._due = step + (min(3 * step, _LONGEST_GAP) if is_good else _SECOND_CHANCE)

    @cached_property
    def _loss_of_model_alone(self) -> float:
        with model_alone(self.run.job.trainer.model):
            return self._loss()

    @cached_property
    def _examples(self) -> Sequence[Example]:
        examples = self.run.job.data.with_role("train")
        return examples[:: math.ceil(len(examples) / _PASSES)]

    def _loss(self) -> float:
        trainer = self.run.job.trainer
        return trainer.memory.retry_on_oom(lambda: fixed_loss(trainer.model, self._examples, _PASSES))
