"""Decides whether to compile, and checks the outcome."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from ...offload.plan import Keep
from ...runtime.backends import backend_for
from ...runtime.compiler import block_kind
from ..gradients import gradient_of, perturbed, relative_error
from ..loop import Callback, Step
from ..objective import NoisedSample
from ..trainer import Trainer
from .probe import Probe
from .switching import switch_to
from .timings import remembered

_TIMED_STEPS = 3  # after which `automatic` decides. It is fixed, so that a run that continues has the same numbers.
_SECONDS_PER_GRAPH = 30  # what compiling costs
_LEAST_GAIN = 0.1  # the share of a step that compiling saves
_ROUNDING_ERRORS = 4  # how many times the dtype's own error a compiled gradient may be off


def _first_step_with_final_adapters(trainer: Trainer) -> int | None:
    """None while a search compares settings, since each kind of adapter would need graphs of its own."""
    settings = trainer.settings.search
    if trainer.search and settings and settings.has_lists:
        return trainer.search.settled_at
    return 0


class CompileTuner(Callback):
    def __init__(
        self, trainer: Trainer, probe: Probe, was_compiled: bool, dynamic_shapes: bool, notify: Callable[[str], None]
    ) -> None:
        """A run that continues keeps its choice, `was_compiled`. With `dynamic_shapes`, the data's sizes vary."""
        self._trainer = trainer
        self._probe = probe
        self._was_compiled = was_compiled
        self._dynamic_shapes = dynamic_shapes
        self._notify = notify

        self._model = trainer.model
        self._memory = trainer.memory
        self._executor = trainer.model.network.executor
        self._settings = trainer.settings.performance
        self._backend = backend_for(trainer.model.context.device)
        self._is_waiting = False
        self._decides_at: int | None = None  # the step, while it is timing
        self._step_seconds: list[float] = []

    def on_start(self, trainer: Trainer) -> None:
        first_step = _first_step_with_final_adapters(trainer)
        self._is_waiting = first_step is None
        if first_step is None:
            return
        settings = self._settings
        can_compile = settings.compile != "never" and self._backend.can_compile()
        if settings.compile == "always" and not can_compile:
            self._notify("No compiler was found (Triton for a GPU, C++ for a CPU), so blocks run uncompiled.")
        wants_to_compile = settings.compile == "always" or self._was_compiled
        if can_compile and wants_to_compile:
            self._compile()
        if can_compile and not wants_to_compile and trainer.steps_done < first_step + _TIMED_STEPS:
            self._decides_at = first_step + _TIMED_STEPS

    def on_step(self, trainer: Trainer, step: Step) -> None:
        if self._is_waiting:
            self.on_start(trainer)
            return
        if self._decides_at is None:
            return
        self._step_seconds.append(step.seconds)
        if step.number >= self._decides_at:
            self._decides_at = None
            if self._compiling_pays(min(self._step_seconds)):
                self._compile()

    def _compiling_pays(self, step_seconds: float) -> bool:
        costs = self._memory.costs[0]
        plan = self._executor.plan
        # A compiled block that is recomputed repeats its attention too, which on long video outweighs the gain.
        attention_seconds = sum(
            cost.seconds[Keep.INPUTS] - cost.seconds[Keep.ATTENTION]
            for name, cost in costs.blocks.items()
            if plan.memory.keep.get(name) == Keep.ATTENTION
        )
        gain = _LEAST_GAIN - attention_seconds / max(2 * costs.seconds, 1e-9)

        settings = self._trainer.settings
        kinds = list(map(block_kind, self._executor.blocks.values()))
        kind_of_step = kinds, self._probe.largest.noise.shape, settings.samples_per_step, self._settings
        saved = remembered(self._model.context.device, kind_of_step, lambda: gain * step_seconds)
        graphs = 1 + len(set(kinds))  # the first block gets one of its own
        return saved * settings.steps > _SECONDS_PER_GRAPH * graphs

    def _compile(self) -> None:
        """If that fails in any way, the run goes on uncompiled."""
        self._notify("Compiling. The first time, this takes a minute or two, and the buttons wait for it.")
        try:
            with perturbed(self._model):
                self._compile_and_check()
            compiler = self._executor.compiler
            assert compiler is not None
            for failure in compiler.failures.values():
                self._notify(f"One kind of block runs uncompiled: {failure}")
            if compiler.compiled_blocks:
                self._notify("Compiled.")
                return
            self._notify("No block could be compiled.")
        except Exception as error:  # compilers fail in many ways, and none is worth a run
            logging.debug("Graft: compiling failed", exc_info=True)
            self._notify(f"Blocks run uncompiled, because compiling them failed: {error}")
        switch_to(replace(self._executor.plan, compiled=False), self._trainer, self._probe)

    def _compile_and_check(self) -> None:
        """Raises unless the compiled blocks give the eager ones' gradient, under the memory plan that will be used."""
        batch = self._probe.largest_micro_batch()
        expected = self._gradient(batch)
        # In fp32, a fused sum in another order changes more than the last bit does.
        bound = min(max(_ROUNDING_ERRORS * self._rounding_error(batch, expected), 1e-4), 0.1)

        compiled = replace(self._executor.plan, compiled=True, dynamic_shapes=self._dynamic_shapes)
        switch_to(compiled, self._trainer, self._probe)
        error = relative_error(self._gradient(batch), expected)
        if not error < bound:  # so that NaN fails too
            raise RuntimeError(f"their gradient is {error:.2%} off, where rounding explains {bound:.2%}")

    def _rounding_error(self, batch: Sequence[NoisedSample], gradient: Tensor) -> float:
        """How far the gradient moves when the input changes in its last bit, so that everything rounds anew."""
        last_bit = 2**-7 if self._executor.plan.eight_bit else torch.finfo(self._model.context.dtype).eps
        nudged = []
        for item in batch:
            random_signs = item.noise.roll(1, -1).sign()
            nudged.append(replace(item, noise=item.noise * (1 + last_bit / 2 * random_signs)))
        return relative_error(self._gradient(nudged), gradient)

    def _gradient(self, batch: Sequence[NoisedSample]) -> Tensor:
        return self._memory.retry_on_oom(partial(gradient_of, self._model, batch))
