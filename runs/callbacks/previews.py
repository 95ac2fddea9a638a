"""Makes previews before training, when they are due, and at the end."""

import logging

from ...sampling.previews import render
from ...training.loop import Step
from ...training.trainer import Trainer
from .base import RunCallback


class Previewing(RunCallback):
    def on_start(self, trainer: Trainer) -> None:
        self._preview(trainer)

    def on_step(self, trainer: Trainer, step: Step) -> None:
        if self.run.control.should_preview:
            self._preview(trainer)

    def on_end(self, trainer: Trainer) -> None:
        self._preview(trainer)

    def _preview(self, trainer: Trainer) -> None:
        run = self.run
        previews = run.job.previews
        step = trainer.steps_done
        if previews is None or run.metrics.at(step, "preview_key") == previews.key:
            return
        try:
            with trainer.optimizers.averaged():
                files = render(trainer.model, trainer.memory, previews, run.folder.previews, step)
        except Exception as error:  # no picture is worth a run
            logging.exception("Graft: a preview failed")
            run.notify(f"The preview at step {step:,} failed, and training goes on: {error}")
        else:
            shown = [{"file": path.name, "prompt": prompt} for prompt, path in files.items()]
            run.metrics.add(step, previews=shown, preview_key=previews.key)
