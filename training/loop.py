"""The training loop, and the callbacks that watch it."""

import logging
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from time import perf_counter

from ..dataset.prefetch import prefetch
from .batches import Batches
from .objective import NoisedSample
from .trainer import Trainer


@dataclass(frozen=True)
class Step:
    """A step that has just been taken."""

    number: int  # from 1
    loss: float | None  # None if the step was skipped
    seconds: float


@dataclass
class Control:
    """How callbacks steer the loop and each other. They run in order, so a later one sees what an earlier one set."""

    should_stop: bool = False  # ends the run as a finished one, on every rank
    should_save: bool = False
    should_preview: bool = False


class Callback:
    def on_start(self, trainer: Trainer) -> None:
        """Before the first step. A run that continues has its state by now, and may have no step left."""

    def on_step(self, trainer: Trainer, step: Step) -> None:
        """After each step."""

    def on_end(self, trainer: Trainer) -> None:
        """After the last step of a run that went well."""

    def on_error(self, trainer: Trainer, error: BaseException) -> None:
        """After an error or Cancel anywhere in the loop. So `on_start` may not have run, and `on_end` may have."""


def _upcoming(trainer: Trainer, batches: Batches) -> Generator[list[NoisedSample], None, None]:
    """The batch for wherever the trainer is, made ahead of time. A search sends it back for each trial."""
    while True:
        positions = range(trainer.position, trainer.length)
        with closing(prefetch(batches, positions, threads=1)) as ready:
            for position, batch in zip(positions, ready, strict=True):
                yield batch
                if trainer.position != position + 1:
                    break


def fit(trainer: Trainer, batches: Batches, callbacks: Sequence[Callback], control: Control) -> None:
    try:
        for callback in callbacks:
            callback.on_start(trainer)

        with trainer.distributed.stepping(), closing(_upcoming(trainer, batches)) as upcoming:
            while trainer.steps_done < trainer.settings.steps and not control.should_stop:
                began = perf_counter()
                loss = trainer.step(next(upcoming))
                step = Step(trainer.steps_done, loss, perf_counter() - began)
                for callback in callbacks:
                    callback.on_step(trainer, step)
                control.should_stop = trainer.distributed.broadcast_flag(control.should_stop)

        # Rank 0 is the one that saves. A search may still go back to better weights.
        if trainer.distributed.rank == 0 and trainer.search is None:
            trainer.monitor.check_something_was_learnt()
        for callback in callbacks:
            callback.on_end(trainer)
    except BaseException as error:  # Cancel is no Exception
        for callback in callbacks:
            try:
                callback.on_error(trainer, error)
            except Exception:  # it must neither hide `error` nor keep a later callback from saving
                logging.exception("Graft: a callback failed while the run was stopping")
        raise
