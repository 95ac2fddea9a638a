"""Records each step's loss, and tells the user what Graft has chosen or had to change."""

from ...host.progress import log
from ...offload.plan import ExecutionPlan
from ...training.loop import Step
from ...training.optimizers import OPTIMIZERS
from ...training.settings import TextSettings, TrainSettings
from ...training.trainer import Trainer
from ...training.unused import unused_settings
from ...training.validation import has_split_twins
from ..identity import flat_settings, unused_with_data
from ..job import Job
from ..run import Run
from ..search.inputs import search_note
from .base import RunCallback


class Messages(RunCallback):
    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._described: tuple[ExecutionPlan, bool] | None = None  # the plan, and whether trials were to come
        self._knows_cudnn_is_off = run.job.trainer.model.context.cudnn_attention_disabled

    def on_start(self, trainer: Trainer) -> None:
        self._describe_plan(trainer)
        if self.run.opening_note:
            self.run.notify(self.run.opening_note)
        unused = _chosen_but_unused(self.run.job)
        if unused:
            self.run.notify(" ".join(unused))
        if trainer.settings.validation_share and not self.run.job.data.with_role("validation"):
            self.run.notify("`validation_share` holds nothing out, since all the pictures are near-duplicates.")
        if trainer.settings.search and trainer.steps_done == 0:
            self.run.notify(search_note(self.run.job.data, self.run.job.choices.held_out, trainer.own_settings))
        if has_split_twins(self.run.job.data):
            self.run.notify("Some validation pictures have near-duplicates in training, so their loss looks too good.")

    def on_step(self, trainer: Trainer, step: Step) -> None:
        run = self.run
        run.metrics.add(step.number, loss=step.loss, seconds=round(step.seconds, 4))
        if trainer.model.context.cudnn_attention_disabled and not self._knows_cudnn_is_off:
            self._knows_cudnn_is_off = True
            run.notify("cuDNN's attention gave values that are not finite, so the run goes on without it.")
        if trainer.skipped_on and not trainer.is_on_trial:
            run.notify(
                f"Step {step.number:,} was skipped, because the loss or its gradient was not finite on "
                f"{trainer.skipped_on}."
            )
        self._describe_plan(trainer)

    def _describe_plan(self, trainer: Trainer) -> None:
        """At the start, and again whenever the plan has changed or a search has chosen."""
        model = trainer.model
        plan = model.network.executor.plan
        is_searching = trainer.search is not None and trainer.search.settled_at is None
        if (plan, is_searching) == self._described or (self._described and is_searching):
            return
        self._described = plan, is_searching

        rate = trainer.optimizers.learning_rate
        rate_text = f"{rate:.2g}" if rate else "a rate set by the first gradient"
        if not OPTIMIZERS[trainer.settings.optimizer.optimizer].takes_rate:
            rate_text = "its own rate"
        if is_searching:
            rate_text = "a rate that the search will settle"
        summary = f"{model.describe()}, {trainer.settings.optimizer.optimizer} at {rate_text}."
        if model.context.sampling_patches:
            summary += f" Left out, as for sampling only: {', '.join(model.context.sampling_patches)}."
        summary = " ".join([summary, *self.run.job.data.notes])
        log(summary)
        self.run.metrics.add(trainer.steps_done, steps=trainer.settings.steps, summary=summary)


def _chosen_but_unused(job: Job) -> list[str]:
    """A sentence for each setting that the user has changed, and that changes nothing."""
    text = job.sources.text_settings
    chosen = flat_settings(job.trainer.own_settings, text)
    defaults = flat_settings(TrainSettings(), TextSettings())
    reasons = unused_settings(chosen) | unused_with_data(job.data)
    changed = [key for key in reasons if chosen[key] != defaults[key]]
    return [f"`{key.rpartition('.')[2]}` is not used, since {reasons[key]}." for key in changed]
