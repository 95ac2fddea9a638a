"""Saves checkpoints. However a run ends, what it has learnt is on disk."""

import logging
from contextlib import suppress
from time import perf_counter

from ...training.divergence import Diverged
from ...training.loop import Step
from ...training.trainer import Trainer
from ..run import Run
from .base import RunCallback


def _search_stage(trainer: Trainer) -> tuple[int | None, int | None]:
    """When a search settles or ends, the weights change without a step."""
    search = trainer.search
    return (search.settled_at, search.ended_for) if search else (None, None)


class Checkpointing(RunCallback):
    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._saved_stage = _search_stage(run.job.trainer)

    def on_start(self, trainer: Trainer) -> None:
        self._save(trainer)  # in case a kill came between a state and its adapter

    def on_step(self, trainer: Trainer, step: Step) -> None:
        self.run.checkpoints.raise_if_failed()
        if self.run.control.should_save:
            self._save(trainer)

    def on_end(self, trainer: Trainer) -> None:
        self._save(trainer)
        with self.run.live.doing("Saving a checkpoint"):
            self.run.checkpoints.wait()
        self.run.checkpoints.free_reserve()

    def on_error(self, trainer: Trainer, error: BaseException) -> None:
        writer = self.run.checkpoints
        writer.free_reserve()
        with suppress(OSError):  # `error` is the one to report
            writer.wait()
        try:
            if isinstance(error, Diverged):
                writer.discard_from(error.step)
            else:
                self._save(trainer)
                writer.wait()
        except Exception:
            logging.exception("Graft: the last checkpoint could not be written")

    def _is_saved(self, step: int) -> bool:
        """The state that the run was opened with may have been freed, and is not brought back."""
        run = self.run
        if self._saved_stage != _search_stage(run.job.trainer):
            return False
        if step == run.checkpoints.latest_step:
            return not run.checkpoints.has_lost_the_latest()
        return step == run.stored_step and step in run.folder.checkpoints()

    def _save(self, trainer: Trainer) -> None:
        run = self.run
        if self._is_saved(trainer.steps_done) or not trainer.safe_to_save:
            return
        began = perf_counter()
        with run.live.doing("Saving a checkpoint"):
            checkpoint = run.checkpoint()
            run.checkpoints.save(checkpoint, afterwards=lambda: run.write_report(checkpoint.records))
        self._saved_stage = _search_stage(trainer)
        run.checkpoints.seconds = perf_counter() - began
