"""Decides whether to compile and whether to multiply in 8 bits, and checks the outcome."""

import logging
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor

from ..host.progress import log
from ..host.view import without_position
from ..offload.plan import Keep
from ..runtime import eight_bit
from ..runtime.compiler import Compiler, compiler_is_present
from ..runtime.layers import FrozenLayer, cast
from .choices import Choices
from .context import TrainingContext
from .gradients import gradient_of, perturbed, relative_error
from .objective import Noised
from .probe import Probe

_TIMED_STEPS = 3
_SECONDS_A_GRAPH, _GAIN = 30, 0.1  # what compiling costs, and the least share of a step that it saves
_ROUNDING_ERRORS = 4  # how many times the dtype's own error a compiled gradient may be off


class Speed:
    def __init__(self, context: TrainingContext, probe: Probe, varied: bool) -> None:
        """With `varied`, the data has several sizes."""
        self._context, self._probe, self._varied = context, probe, varied
        self._settings = context.settings.performance
        self._undecided = False
        self._seconds: list[float] = []
        self.tell: Callable[[str], None] = log

    def start(self, done: int, before: Choices) -> None:
        """A run that continues keeps the choices that it has made."""
        settings, context, started = self._settings, self._context, done > 0
        possible = settings.compile != "never" and compiler_is_present(context.device)
        wanted = settings.compile.startswith("always")
        if wanted and not possible:
            self.tell("No compiler was found (Triton for a GPU, C++ for a CPU), so blocks run uncompiled.")
        wanted = wanted or before.compiled
        if settings.matmul == "8-bit" and before.eight_bit is None:
            # Its gain depends on compiling, so that choice cannot wait for timed steps.
            seconds = self._probe.costs.seconds * context.settings.samples_a_step
            wanted = wanted or (not started and self._repays(seconds))
            self._use_8_bits(self._choose_8_bits(fused=possible and wanted), started)
        elif settings.matmul == "8-bit" and before.eight_bit:
            usable = {
                kind for kind in set(before.eight_bit.values()) if eight_bit.device_multiplies(context.device, kind)
            }
            self._use_8_bits({path: kind for path, kind in before.eight_bit.items() if kind in usable}, started)
        if possible and wanted:
            self._compile(started)
        self._undecided = possible and not wanted and done < _TIMED_STEPS

    def review(self, done: int, seconds: float) -> None:
        """Every run switches at the same step, so that a resumed one has the same numbers."""
        if self._undecided:
            self._seconds.append(seconds)
            if done >= _TIMED_STEPS:
                self._undecided = False
                if self._repays(min(self._seconds)):
                    self._compile(started=True)

    def _repays(self, seconds: float) -> bool:
        # A compiled block that is recomputed repeats its attention too, which on long video outweighs the gain.
        costs, keep = self._probe.costs, self._context.executor.plan.keep
        kept = (cost.seconds for name, cost in costs.blocks.items() if keep.get(name) == Keep.ATTENTION)
        lost = sum(own[Keep.INPUTS] - own[Keep.ATTENTION] for own in kept) / max(costs.seconds, 1e-9)
        saved = (_GAIN - lost) * seconds * self._context.settings.steps
        return saved > _SECONDS_A_GRAPH and saved > _SECONDS_A_GRAPH * (1 + len(set(self._compiler().kinds.values())))

    def _compiler(self) -> Compiler:
        return Compiler(self._context.blocks, self._varied, without_position)

    def _rounding_error(self, batch: list[Noised], gradient: Tensor) -> float:
        """How far the gradient moves when the input changes in its last bit, so that everything rounds anew."""
        context = self._context
        last_bit = 2**-7 if self._settings.matmul == "8-bit" else torch.finfo(context.compute).eps
        nudged = [
            replace(item, noise=item.noise * (1 + last_bit / 2 * item.noise.roll(1, -1).sign())) for item in batch
        ]
        return relative_error(context.memory.fitting(partial(gradient_of, context, nudged)), gradient)

    def _can_use_graphs(self) -> bool:
        plan = self._context.executor.plan
        roomy = not plan.streamed and set(plan.keep.values()) <= {Keep.EVERYTHING}
        if not (
            possible := roomy and self._context.device.type == "cuda" and torch.cuda.get_allocator_backend() == "native"
        ):
            self.tell(
                "CUDA graphs need a card that holds the whole step, and ComfyUI started with --disable-cuda-malloc."
            )
        return possible

    def _compile(self, started: bool) -> None:
        context, executor = self._context, self._context.executor
        self.tell("Compiling. The first time, this takes a minute or two, and the buttons wait for it.")
        try:
            with perturbed(context):
                compiler = self._compile_and_check(started)
            for failure in compiler.failures.values():
                self.tell(f"One kind of block runs uncompiled: {failure}")
            if compiler.compiled_blocks:
                self.tell("Compiled.")
                return
            self.tell("No block could be compiled.")
        except Exception as problem:  # compilers fail in many ways, and none is worth a run
            logging.debug("Graft: compiling failed", exc_info=True)
            self.tell(f"Blocks run uncompiled, because compiling them failed: {problem}")
        executor.run_eagerly()
        self._probe.again(started)

    def _compile_and_check(self, started: bool) -> Compiler:
        """Raises unless the compiled blocks give the plain ones' gradient, under the plan that will be used."""
        context, executor, batch = self._context, self._context.executor, self._probe.micro_batch()
        gradient = partial(context.memory.fitting, partial(gradient_of, context, batch))
        expected = gradient()
        # In fp32, a fused sum in another order changes more than the last bit does.
        bound = min(max(_ROUNDING_ERRORS * self._rounding_error(batch, expected), 1e-4), 0.1)
        compiler = executor.compiler = self._compiler()
        if graphs := self._settings.compile.endswith("graphs") and self._can_use_graphs():
            executor.use_cuda_graphs(context.compute)
        else:
            self._probe.again(started)
        for _ in range(3 if graphs else 1):  # a graph is warmed up, recorded, and only then replayed
            if not (error := relative_error(gradient(), expected)) < bound:
                raise RuntimeError(f"their gradient is {error:.2%} off, where rounding explains {bound:.2%}")
        return compiler

    def _choose_8_bits(self, fused: bool) -> dict[str, torch.dtype]:
        fastest: dict[tuple[object, ...], torch.dtype | None] = {}
        tokens = {path: count for path, count in self._tokens().items() if count > 2 * eight_bit.OUTLIERS}
        kinds = {}
        for path, count in tokens.items():
            layer = self._context.layers[path]
            if (key := (layer.shape, count, *eight_bit.formats(layer))) not in fastest:
                fastest[key] = self._fastest(layer, count, fused)
            if kind := fastest[key]:
                kinds[path] = kind
        return kinds

    def _use_8_bits(self, kinds: dict[str, torch.dtype], started: bool) -> None:
        context = self._context
        for path, kind in kinds.items():
            eight_bit.convert(context.layers[path], kind, context.compute)
        if kinds:
            context.executor.repack()
            self._probe.again(started)

    @torch.no_grad()
    def _tokens(self) -> dict[str, int]:
        """How many each layer of the blocks takes from the largest sample."""
        context, counts = self._context, {}

        def count(path: str, _: object, inputs: tuple[Tensor, ...]) -> None:
            counts[path] = inputs[0].shape[:-1].numel()

        with ExitStack() as stack:
            for name, block in context.blocks.items():
                for path, module in block.named_modules(prefix=name):
                    if path in context.layers:
                        stack.enter_context(module.register_forward_pre_hook(partial(count, path)))
            context.objective.loss([self._probe.largest])
        return counts

    def _fastest(self, layer: FrozenLayer, tokens: int, fused: bool) -> torch.dtype | None:
        """The 8-bit format that clearly beats the exact product, if any does. Compiled, rounding is nearly free."""
        context, (outputs, inputs) = self._context, layer.shape[:2]
        if not (kinds := eight_bit.formats(layer)):
            return None
        x, gradient = (
            torch.ones(tokens, size, device=context.device, dtype=context.compute) for size in (inputs, outputs)
        )
        exact = self._timed(
            lambda: (layer.call("layer", x, (), x.dtype), layer.call("layer backward", gradient, (), x.dtype))
        )
        seconds: dict[torch.dtype | None, float] = {None: 0.9 * exact}
        for kind in kinds:
            twin = FrozenLayer(layer.shape, [torch.ones(layer.shape, device=x.device).to(kind)], cast)
            twin.scales = torch.ones(outputs, device=x.device)
            try:
                if fused:
                    codes = (("codes", x.to(kind)), ("codes backward", gradient.to(kind)))
                    seconds[kind] = 1.4 * sum(self._timed(partial(twin.call, *pair, (), kind)) for pair in codes)
                else:
                    sides = ((x, False), (gradient, True))
                    seconds[kind] = sum(self._timed(partial(eight_bit.product, twin, *side)) for side in sides)
            except RuntimeError:  # this device has no such kernel
                logging.debug("Graft: no %s product", kind, exc_info=True)
        return min(seconds, key=seconds.__getitem__)

    def _timed(self, work: Callable[[], object]) -> float:
        clock, moments = self._context.memory.meter.clock, []
        for _ in range(4):
            work()
            moments.append(clock())
        return min(later - earlier for earlier, later in pairwise(moments))
