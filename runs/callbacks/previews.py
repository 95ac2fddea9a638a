"""Makes previews before training, when they are due, and at the end."""

import logging
from functools import cached_property
from time import perf_counter

from torch import Tensor

from ...adapters.export import AdapterFile
from ...host.signatures import are_same, model_signature
from ...sampling.previews import Previews, Rendered, render
from ...training.loop import Step
from ...training.trainer import Trainer
from ..pairs import partners
from ..scores.previews import score_previews
from .base import RunCallback


class Previewing(RunCallback):
    def on_start(self, trainer: Trainer) -> None:
        previews = self.run.job.previews
        if previews and previews.notes:
            self.run.notify(" ".join(previews.notes))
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
        if previews is None or trainer.is_on_trial or run.metrics.at(step, "preview_key") == previews.key:
            return
        began = perf_counter()
        try:
            with run.live.doing("Drawing previews"), trainer.optimizers.averaged():
                rendered = render(
                    trainer.model, trainer.memory, previews, run.folder.previews, step, self._other_adapter
                )
        except Exception as error:  # no picture is worth a run
            logging.exception("Graft: a preview failed")
            run.notify(f"The preview at step {step:,} failed, and training goes on: {error}")
        else:
            self._score(trainer, previews, rendered)
            shown = [{"file": preview.path.name, "prompt": preview.caption} for preview in rendered]
            run.metrics.add(
                step, previews=shown, preview_key=previews.key, preview_seconds=round(perf_counter() - began, 3)
            )

    def _score(self, trainer: Trainer, previews: Previews, rendered: list[Rendered]) -> None:
        if previews.reference is None:
            return
        run = self.run
        step = trainer.steps_done
        try:
            with run.live.doing("Scoring previews"):
                score_previews(run.folder, step, previews.key, rendered, previews.reference, trainer.memory)
        except Exception as error:  # nor is a score
            logging.exception("Graft: scoring the previews failed")
            run.notify(f"The previews at step {step:,} could not be scored, and training goes on: {error}")

    @cached_property
    def _other_adapter(self) -> dict[str, Tensor]:
        """The other expert's, as far as it is trained. Empty if there is none."""
        previews = self.run.job.previews
        if previews is None or previews.other is None:
            return {}
        model = model_signature(previews.other.model)
        for partner in partners(self.run.folder):
            checkpoints = partner.checkpoints()
            # A run that is past `steps` will not be continued.
            is_usable = checkpoints and max(checkpoints) <= self.run.job.trainer.settings.steps
            if is_usable and are_same(str(partner.settings()["identity"]["model"]), model):
                return AdapterFile.read(checkpoints[max(checkpoints)]).tensors
        return {}
