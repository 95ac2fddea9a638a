"""Decides whether to compile and whether to multiply in 8 bits, and checks the outcome."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from ...offload.plan import ExecutionPlan, Keep
from ...runtime.backends import backend_for
from ...runtime.compiler import block_kind
from ..gradients import gradient_of, perturbed, relative_error
from ..loop import Callback, Step
from ..objective import NoisedSample
from ..trainer import Trainer
from . import eight_bit
from .probe import Probe
from .timings import remembered

_TIMED_STEPS = 3  # after which `automatic` decides. It is fixed, so that a run that continues has the same numbers.
_SECONDS_PER_GRAPH = 30  # what compiling costs
_LEAST_GAIN = 0.1  # the share of a step that compiling saves
_ROUNDING_ERRORS = 4  # how many times the dtype's own error a compiled gradient may be off


class Tuner(Callback):
    def __init__(
        self, trainer: Trainer, probe: Probe, stored: ExecutionPlan, dynamic_shapes: bool, notify: Callable[[str], None]
    ) -> None:
        """A run that continues keeps the choices in its `stored` plan. With `dynamic_shapes`, the data's sizes vary."""
        self._trainer = trainer
        self._probe = probe
        self._stored = stored
        self._dynamic_shapes = dynamic_shapes
        self._notify = notify

        self._model = trainer.model
        self._memory = trainer.memory
        self._executor = trainer.model.network.executor
        self._settings = trainer.settings.performance
        self._backend = backend_for(trainer.model.context.device)
        self._first_memory_plan = self._executor.plan.memory
        self._is_timing = False
        self._step_seconds: list[float] = []

    def on_start(self, trainer: Trainer) -> None:
        settings = self._settings
        can_compile = settings.compile != "never" and self._backend.can_compile()
        if settings.compile == "always" and not can_compile:
            self._notify("No compiler was found (Triton for a GPU, C++ for a CPU), so blocks run uncompiled.")
        wants_to_compile = settings.compile == "always" or self._stored.compiled

        self._settle_arithmetic()
        if can_compile and wants_to_compile:
            self._compile()
        self._is_timing = can_compile and not wants_to_compile and trainer.steps_done < _TIMED_STEPS

    def on_step(self, trainer: Trainer, step: Step) -> None:
        if not self._is_timing:
            return
        self._step_seconds.append(step.seconds)
        if step.number >= _TIMED_STEPS:
            self._is_timing = False
            if self._compiling_pays(min(self._step_seconds)):
                self._compile()

    def _switch_to(self, plan: ExecutionPlan) -> None:
        """Blocks cost other bytes and seconds under another plan, so they are measured again."""
        self._executor.follow(replace(plan, memory=self._executor.tightest_memory_plan()))
        self._memory.replan(self._probe.measure_again(has_optimizer_state=self._trainer.steps_done > 0))

    def _settle_arithmetic(self) -> None:
        """If 8 bits fail in any way, as without a kernel or without the room, the run is exact."""
        distributed = self._trainer.distributed
        layers = self._stored.eight_bit
        is_new = self._trainer.steps_done == 0
        if self._settings.matmul == "exact" or (layers is None and self._settings.matmul == "automatic" and not is_new):
            layers = None
        elif layers is None:
            chosen = sorted(self._choose_8_bit_layers()) if distributed.rank == 0 else None
            layers = frozenset(distributed.broadcast(chosen) or ())

        if layers:
            try:
                self._switch_to(replace(self._executor.plan, eight_bit=layers))
                return
            except Exception as error:
                self._note_8_bit_failure(error)
            layers = frozenset()
        plan = replace(self._executor.plan, eight_bit=layers)
        if self._probe.smaller or self._executor.plan.memory != self._first_memory_plan:
            self._switch_to(plan)
        else:
            self._executor.follow(plan)

    def _choose_8_bit_layers(self) -> frozenset[str]:
        def use(layers: frozenset[str]) -> None:
            tightest = self._executor.tightest_memory_plan()
            self._executor.follow(replace(self._executor.plan, memory=tightest, eight_bit=layers))

        try:
            faster = eight_bit.faster_layers(self._model, self._probe.largest)
            if not faster or self._settings.matmul == "8-bit":
                return faster
            with perturbed(self._model):
                accurate, cosine = eight_bit.accurate_layers(self._model, [self._probe.largest], faster, use)
        except Exception as error:
            self._note_8_bit_failure(error)
            return frozenset()
        if not accurate:
            self._notify("Every layer stays exact: 8 bits would be faster, but would spoil this model's gradient.")
            return accurate
        note = f"{len(accurate)} layers multiply in 8 bits. The gradient's cosine to the exact one is {cosine:.4f}."
        spoilers = len(faster - accurate)
        self._notify(f"{note} {spoilers} more would spoil that, and stay exact." if spoilers else note)
        return accurate

    def _note_8_bit_failure(self, error: Exception) -> None:
        logging.debug("Graft: 8-bit products failed", exc_info=True)
        reason = str(error).strip().partition("\n")[0]
        self._notify(f"Every layer stays exact, because 8-bit products failed here: {reason}")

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
        self._switch_to(replace(self._executor.plan, compiled=False))

    def _compile_and_check(self) -> None:
        """Raises unless the compiled blocks give the eager ones' gradient, under the memory plan that will be used."""
        batch = self._probe.largest_micro_batch()
        expected = self._gradient(batch)
        # In fp32, a fused sum in another order changes more than the last bit does.
        bound = min(max(_ROUNDING_ERRORS * self._rounding_error(batch, expected), 1e-4), 0.1)

        self._switch_to(replace(self._executor.plan, compiled=True, dynamic_shapes=self._dynamic_shapes))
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
