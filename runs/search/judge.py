"""Scores the trainer's weights on the held-out pictures, and tells the user what comes of it."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

from torch import Tensor

from ...dataset.data import Data
from ...training.search_state import Scored
from ...training.trainer import Trainer
from ...training.validation import finite_or_none, fixed_loss
from .inputs import scored_examples


@dataclass(frozen=True)
class Reporter:
    """By default it tells nobody, as on the ranks that write nothing."""

    record: Callable[..., None] = lambda step, **values: None  # a line of the metrics
    notify: Callable[[str], None] = lambda text: None
    doing: Callable[[str], AbstractContextManager[None]] = lambda activity: nullcontext()


class Judge:
    """The ranks share the work, so all of them have to ask, and all get the same answer."""

    def __init__(self, trainer: Trainer, data: Data, reporter: Reporter) -> None:
        self._trainer = trainer
        self._reporter = reporter
        self._examples = scored_examples(data, trainer.search.steps if trainer.search else trainer.settings.steps)
        self._scores_all = len(self._examples) == len(data.with_role("validation"))

    def loss(self, weights: Sequence[Tensor] | None = None) -> float:
        """Of these weights, or else of those that would be saved. Infinite if they do not work."""
        trainer = self._trainer
        distributed = trainer.distributed
        own_passes = slice(distributed.rank, None, distributed.world_size)
        with self._reporter.doing("Scoring the held-out pictures"), trainer.optimizers.averaged(weights):
            own = trainer.memory.retry_on_oom(lambda: fixed_loss(trainer.model, self._examples, share=own_passes))
        return distributed.sum(own)

    def scored(self, loss: float) -> Scored:
        """A copy of the weights that would be saved."""
        trainer = self._trainer
        parameters = trainer.model.parameters()
        with trainer.optimizers.averaged():
            weights = [parameter.detach().to("cpu", copy=True) for parameter in parameters]
        return Scored(loss=loss, step=trainer.steps_done, weights=weights, frozen=self.frozen_count())

    def frozen_count(self) -> int:
        """Of the text encoder's parameters, those that have stopped training."""
        text_encoder = self._trainer.model.text_encoder
        parameters = text_encoder.named_parameters().values() if text_encoder else ()
        return sum(not parameter.requires_grad for parameter in parameters)

    def record(self, loss: float) -> None:
        """As the run's validation loss, if it is that. The run then need not score this step again."""
        if self._scores_all:
            self._reporter.record(self._trainer.steps_done, validation=finite_or_none(loss))
