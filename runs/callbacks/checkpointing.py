"""Saves checkpoints. However a run ends, what it has learnt is on disk."""

import logging
from contextlib import suppress

from ...training.divergence import Diverged
from ...training.loop import Step
from ...training.trainer import Trainer
from ..checkpoints import Checkpoint
from ..run import Run, within_output
from ..state import capture_state
from .base import RunCallback


class Checkpointing(RunCallback):
    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._saved_step = self._latest_complete_step()

    def on_start(self, trainer: Trainer) -> None:
        self._save(trainer)  # in case a kill came between a state and its adapter

    def on_step(self, trainer: Trainer, step: Step) -> None:
        self.run.checkpoints.raise_if_failed()
        if self.run.control.should_save:
            self._save(trainer)

    def on_end(self, trainer: Trainer) -> None:
        self._save(trainer)
        self.run.checkpoints.wait()
        self.run.checkpoints.free_reserve()

    def on_error(self, trainer: Trainer, error: BaseException) -> None:
        writer = self.run.checkpoints
        writer.free_reserve()
        with suppress(OSError):  # `error` is the one to report
            writer.wait()
        self._saved_step = self._latest_complete_step()
        try:
            if isinstance(error, Diverged):
                writer.discard_from(error.step)
            else:
                self._save(trainer)
                writer.wait()
        except Exception:
            logging.exception("Graft: the last checkpoint could not be written")

        checkpoints = self.run.folder.checkpoints()
        if checkpoints:
            latest = within_output(checkpoints[max(checkpoints)])
            with suppress(OSError):
                self.run.notify(f"Stopped. The latest checkpoint is {latest}. Run again to continue.")

    def _latest_complete_step(self) -> int:
        folder = self.run.folder
        return max(folder.states().keys() & folder.checkpoints().keys(), default=0)

    def _save(self, trainer: Trainer) -> None:
        run = self.run
        step = trainer.steps_done
        if step == self._saved_step or not trainer.safe_to_save:
            return
        with trainer.optimizers.averaged():
            embedding = run.job.exporter.embedding()
            adapter = run.job.exporter.checkpoint(run.metadata())
        path = run.folder.checkpoint(step)
        files = {run.folder.embedding(path): embedding} if embedding else {}
        files[path] = adapter  # last, since it marks the checkpoint as complete

        records = run.metrics.records.copy()
        state = capture_state(trainer, run.stored_plan, run.stored_step)
        checkpoint = Checkpoint(step, state, files, records)
        run.checkpoints.save(checkpoint, afterwards=lambda: run.report.write(records))
        self._saved_step = step
