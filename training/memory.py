"""Keeps a run within its memory: the limit, the first plan, and tighter plans if that proves too much."""

import gc
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import torch

from ..host.device import empty_cache, free_bytes, free_bytes_by_driver, is_out_of_memory
from ..host.progress import log
from ..offload.costs import Costs
from ..offload.executor import Executor
from ..offload.meter import MemoryMeter
from ..offload.plan import Keep, MemoryPlan, format_bytes
from ..offload.planner import Planner
from .settings import PerformanceSettings

_USABLE_SHARE = 0.9  # of the cap. The rest is for the allocator's gaps, and for other programs on the GPU.
_SHRINK = 0.85  # of a plan's peak: the budget after that plan has run out of memory
_NO_LIMIT = 2**62
_LEVELS = {"automatic": tuple(Keep), "every block": (Keep.INPUTS,), "no block": (Keep.EVERYTHING,)}


class MemoryLimit:
    """How many bytes a run may take on its device: what is free now, or the user's limit if that is less."""

    def __init__(self, device: torch.device, limit_gb: float) -> None:
        self.device = device
        self.meter = MemoryMeter(device)
        self._users_limit = int(limit_gb * 2**30) or _NO_LIMIT
        self.cap = min(free_bytes(device), self._users_limit)

    @contextmanager
    def enforced(self) -> Iterator[None]:
        try:
            with self.meter.capped(self.cap):
                yield
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            raise self.exceeded("more") from error

    def read_free_memory_again(self, at_least: int) -> None:
        self.cap = min(max(free_bytes(self.device), at_least), self._users_limit)

    def exceeded(self, needed: str) -> RuntimeError:
        cure = "raise `memory_limit_gb`" if self.cap == self._users_limit else "close other programs"
        return RuntimeError(
            f"This run has {format_bytes(max(self.cap, 0))} on {self.device} and needs {needed}, even with every "
            f"block streamed and recomputed. Lower `resolution` or `frames` in Load Dataset, or `rank`, or {cure}."
        )


class MemoryManager:
    """Chooses the executor's memory plan, and changes it when memory runs short."""

    def __init__(
        self,
        executor: Executor,
        limit: MemoryLimit,
        settings: PerformanceSettings,
        costs: Sequence[Costs],
        micro_batches: Sequence[int],
    ) -> None:
        """`costs` are for each class of sizes, the largest first. The model can run these `micro_batches`."""
        self._executor = executor
        self._limit = limit
        self._meter = limit.meter
        self._settings = settings
        self._micro_batches = micro_batches
        self.costs = costs
        self._planner = Planner(executor.streamer.costs(), costs, micro_batches)  # free of the user's overrides
        self.budget = math.inf  # bytes; it falls each time that memory runs short
        self._needs_room: set[object] = set()  # the functions that `between_steps` has seen run out of memory

    def replan(self, costs: Sequence[Costs] | None = None) -> None:
        """Has the executor follow the fastest plan that fits, for these costs or for the last ones."""
        if costs is not None:
            self.costs = costs
            self._planner = Planner(self._executor.streamer.costs(), costs, self._micro_batches)
        plan = self._best_plan()
        self._meter.reset_peak()  # what went before is no part of this plan
        self._switch_to(plan)

    def use_freed_memory(self, size: int) -> None:
        self.replan([replace(costs, fixed=costs.fixed - size) for costs in self.costs])

    def retry_on_oom[Value](self, work: Callable[[], Value], plan: MemoryPlan | None = None) -> Value:
        """Does the work, under `plan` if one is given. If memory runs out, tightens the plan and does it again."""
        while True:
            try:
                if plan is not None:
                    self._executor.follow_memory_plan(plan)
                result = work()
                self._meter.enforce_cap()
                return result
            except RuntimeError as error:
                if not is_out_of_memory(error) or plan == self._planner.smallest():
                    raise
            self._collect_garbage()
            self._meter.reset_peak()  # that was the failed attempt's
            plan = self._lower_budget(_SHRINK * self._executor.plan.memory.peak, "Memory ran out")

    def match_budget(self, budget: float) -> None:
        """Another rank may have run out of memory, and this one will meet the same samples."""
        if budget < self.budget:
            self._switch_to(self._lower_budget(budget, "Memory ran out"))

    def before_step(self) -> None:
        """On Windows no allocation fails when another program fills the GPU: the driver spills to RAM, and crawls."""
        self._meter.trim_pool()
        free = free_bytes_by_driver(self._limit.device)
        if free is None:
            return
        room = free + self._meter.reserved()
        peak = self._executor.plan.memory.peak
        if room < peak and self._planner.smallest().peak < peak:
            plan = self._lower_budget(_USABLE_SHARE * room, "Less of the GPU's memory is free")
            self.retry_on_oom(self._collect_garbage, plan)

    def between_steps[**Arguments, Value](
        self, work: Callable[Arguments, Value], *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Value:
        """Does work such as a preview. If that needs the room, the weights leave the GPU meanwhile."""
        if work not in self._needs_room:
            try:
                result = work(*args, **kwargs)
                self._meter.enforce_cap()
                return result
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
            self._needs_room.add(work)

        executor = self._executor
        plan = executor.plan.memory
        try:
            self._collect_garbage()
            executor.follow_memory_plan(replace(plan, streamed=frozenset(executor.streamer.sizes)))
            return work(*args, **kwargs)
        finally:
            self._meter.reset_peak()  # that was no step's
            self.retry_on_oom(self._collect_garbage, plan)

    def _best_plan(self) -> MemoryPlan:
        limit = self._limit
        least = self._planner.smallest(buffers=1).peak
        if not self._meter.has_memory_stats:  # the weights are in place by now, and are not in the costs
            limit.read_free_memory_again(at_least=least)
        if least > limit.cap:
            raise limit.exceeded(format_bytes(least))

        settings = self._settings
        streamed_count = None if settings.blocks_to_swap < 0 else settings.blocks_to_swap
        weights = self._executor.streamer.costs()
        with_overrides = Planner(weights, self.costs, self._micro_batches, streamed_count, _LEVELS[settings.recompute])
        plan = with_overrides.fastest(_USABLE_SHARE * limit.cap) or with_overrides.smallest()
        if plan.peak > limit.cap:
            plan = with_overrides.smallest(buffers=1)
        if plan.peak > limit.cap:
            raise ValueError(
                f"With these Performance Settings the run needs {format_bytes(plan.peak)} but has "
                f"{format_bytes(limit.cap)}. Set `blocks_to_swap` to -1 and `recompute` to automatic, and it will fit."
            )
        return plan if plan.peak <= self.budget else self._plan_within_budget()

    def _plan_within_budget(self) -> MemoryPlan:
        """Once memory has run short, the user's overrides give way."""
        return self._planner.fastest(self.budget) or self._planner.smallest()

    def _lower_budget(self, budget: float, reason: str) -> MemoryPlan:
        self.budget = budget
        plan = self._plan_within_budget()
        log(f"{reason}, so the plan is now: {plan.describe()}.")
        return plan

    def _switch_to(self, plan: MemoryPlan) -> None:
        """Bringing weights to the device can itself run out of memory."""
        self.retry_on_oom(lambda: None, plan)

    def _collect_garbage(self) -> None:
        """Call this outside `except`, where the traceback has let go of the failed work."""
        gc.collect()
        empty_cache(self._limit.device)
