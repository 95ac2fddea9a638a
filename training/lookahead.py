"""Computes the modulation layers' outputs for the coming steps, while their weights are off the device."""

from ..offload.plan import PASSES_AHEAD
from .batches import Batches
from .loop import Callback, Step
from .objective import NoisedSample
from .trainer import Trainer


class Lookahead(Callback):
    """A step is a function of its number, so its samples and sigmas are known before it."""

    def __init__(self, batches: Batches) -> None:
        self._batches = batches
        self._ready = range(0)  # the trainer's positions that have been computed ahead
        self._version = 0  # of the table that holds those steps. Measuring the blocks again replaces it.

    def on_start(self, trainer: Trainer) -> None:
        self._look_ahead(trainer)

    def on_step(self, trainer: Trainer, step: Step) -> None:
        self._look_ahead(trainer)

    def _look_ahead(self, trainer: Trainer) -> None:
        model = trainer.model
        executor = model.network.executor
        is_ready = trainer.position in self._ready and executor.output_table.version == self._version
        if is_ready or not executor.precomputes:
            return
        passes: list[list[NoisedSample]] = []
        for position in range(trainer.position, trainer.length):
            passes += model.passes(self._batches(position))
            self._ready = range(trainer.position, position + 1)
            if len(passes) >= PASSES_AHEAD:
                break
        trainer.memory.retry_on_oom(lambda: model.precompute(passes))
        self._version = executor.output_table.version
