"""Settles which layers of a run multiply in 8 bits, and tells the user."""

import logging
from collections.abc import Callable
from dataclasses import replace

from ..gradients import perturbed
from ..loop import Callback
from ..trainer import Trainer
from .eight_bit import accurate_layers, faster_layers, kernel_crawls
from .probe import Probe
from .switching import switch_to


class ArithmeticTuner(Callback):
    """If 8 bits fail in any way, as without a kernel or without the room, the run is exact."""

    def __init__(self, probe: Probe, stored: frozenset[str] | None, notify: Callable[[str], None]) -> None:
        """A run that continues keeps its `stored` layers."""
        self._probe = probe
        self._stored = stored
        self._notify = notify

    def on_start(self, trainer: Trainer) -> None:
        executor = trainer.model.network.executor
        first_plan = executor.plan
        layers = self._wanted_layers(trainer)
        if layers:
            try:
                if kernel_crawls(trainer.model):  # the run has started on another device
                    raise RuntimeError("this device is too slow at them")
                switch_to(replace(first_plan, eight_bit=layers), trainer, self._probe)
                return
            except Exception as error:
                self._note_failure(error)
            layers = frozenset()

        exact_plan = replace(first_plan, eight_bit=layers)
        has_unmeasured_sizes = bool(self._probe.smaller)
        if has_unmeasured_sizes or executor.plan != first_plan:
            switch_to(exact_plan, trainer, self._probe)
        else:
            executor.follow(exact_plan)

    def _wanted_layers(self, trainer: Trainer) -> frozenset[str] | None:
        """None if nothing was chosen."""
        matmul = trainer.settings.performance.matmul
        if matmul == "exact":
            return None
        if self._stored is not None:
            return self._stored
        if matmul == "automatic" and trainer.steps_done > 0:  # it started exact
            return None
        chosen = sorted(self._choose(trainer)) if trainer.distributed.rank == 0 else []
        return frozenset(trainer.distributed.broadcast(chosen))

    def _choose(self, trainer: Trainer) -> frozenset[str]:
        model = trainer.model
        try:
            faster = faster_layers(model, self._probe.largest)
            if not faster or trainer.settings.performance.matmul == "8-bit":
                return faster
            with perturbed(model):
                accurate, cosine = accurate_layers(model, [self._probe.largest], faster)
        except Exception as error:
            self._note_failure(error)
            return frozenset()

        if not accurate:
            self._notify("Every layer stays exact: 8 bits would be faster, but would spoil this model's gradient.")
            return accurate
        note = f"{len(accurate)} layers multiply in 8 bits. The gradient's cosine to the exact one is {cosine:.4f}."
        spoilers = len(faster - accurate)
        self._notify(f"{note} {spoilers} more would spoil that, and stay exact." if spoilers else note)
        return accurate

    def _note_failure(self, error: Exception) -> None:
        logging.debug("Graft: 8-bit products failed", exc_info=True)
        reason = str(error).strip().partition("\n")[0]
        self._notify(f"Every layer stays exact, because 8-bit products failed here: {reason}")
