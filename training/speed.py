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
from ..offload import eight_bit
from ..offload.compiler import Compiler, compiler_is_present
from ..offload.frozen import FrozenLayer, cast
from ..offload.plan import Keep
from .context import TrainingContext
from .probe import Probe

_TIMED_STEPS = 3
_SECONDS_A_GRAPH, _GAIN = 30, 0.1  # what compiling costs, and the least share of a step that it saves


class Speed:
    def __init__(self, context: TrainingContext, probe: Probe, varied: bool) -> None:
        """With `varied`, the data has several sizes."""
        self._context, self._probe, self._varied = context, probe, varied
        self._settings = settings = context.settings.performance
        self._undecided = settings.compile != "never" and compiler_is_present(context.device)
        self._seconds: list[float] = []
        self.tell: Callable[[str], None] = log
        at_once = settings.compile.startswith("always")
        if at_once and not self._undecided:
            self.tell("No compiler was found (Triton for a GPU, C++ for a CPU), so blocks run uncompiled.")
        if settings.matmul == "8-bit":  # its gain depends on compiling, so that cannot wait
            at_once = at_once or self._repays(probe.costs.seconds * context.settings.samples_a_step)
            self._use_8_bits(fused=self._undecided and at_once)
        if self._undecided and at_once:
            self._compile(started=False)

    def review(self, done: int, seconds: float | None = None, compiled_before: bool = False) -> None:
        """Every run switches at the same step, so that a resumed one has the same numbers."""
        if self._undecided:
            self._seconds += [] if seconds is None else [seconds]
            if compiled_before or (done >= _TIMED_STEPS and self._seconds):
                self._undecided = False
                if compiled_before or self._repays(min(self._seconds)):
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

    def _gradient(self) -> Tensor:
        context = self._context
        context.zero_gradients()
        # Lighter in fp16, where the scaler may not have found its scale yet.
        context.backward([replace(self._probe.largest, weight=1 / 64 if context.scaler.is_enabled() else 1)])
        return torch.cat([p.grad.flatten().cpu() for p in context.parameters() if p.grad is not None]).double()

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
        self._undecided = False
        self.tell("Compiling. The first time, this takes a minute or two, and the buttons wait for it.")
        expected, plan = context.memory.fitting(self._gradient), executor.plan
        exact = context.compute == torch.float32 and self._settings.matmul == "exact"
        try:
            executor.compiler = self._compiler()
            if graphs := self._settings.compile.endswith("graphs") and self._can_use_graphs():
                executor.use_cuda_graphs(context.compute)
            else:  # compiling needs memory of its own, and the plan is made anew afterwards
                executor.adopt(executor.tightest())
            for _ in range(3 if graphs else 1):  # a graph is warmed up, recorded, and only then replayed
                error = (self._gradient() - expected).norm() / expected.norm()
                if not error < (1e-3 if exact else 0.1):
                    raise RuntimeError(f"their gradient is {error:.1%} off")
            for failure in executor.compiler.failures.values():
                self.tell(f"One kind of block runs uncompiled: {failure}")
            if not graphs:
                self._probe.again(started)
            self.tell("Compiled.")
            return
        except Exception as problem:  # compilers fail in many ways, and none is worth a run
            logging.debug("Graft: compiling failed", exc_info=True)
            self.tell(f"Blocks run uncompiled, because compiling them failed: {problem}")
        executor.run_eagerly()
        context.memory.fitting(context.zero_gradients, plan)

    def _use_8_bits(self, fused: bool) -> None:
        context = self._context
        chosen: dict[tuple[object, ...], torch.dtype | None] = {}
        tokens = {path: count for path, count in self._tokens().items() if count > 2 * eight_bit.OUTLIERS}
        kinds = {}
        for path, count in tokens.items():
            layer = context.layers[path]
            if (key := (layer.shape, count, *eight_bit.formats(layer))) not in chosen:
                chosen[key] = self._fastest(layer, count, fused)
            kinds[path] = chosen[key]
        for path, kind in kinds.items():
            if kind:
                eight_bit.convert(context.layers[path], kind, context.compute)
        if any(kinds.values()):
            context.executor.repack()
            self._probe.again(started=False)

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
