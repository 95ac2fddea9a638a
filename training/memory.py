"""Keeps a run within its memory: the first plan, and tighter ones if that proves too much."""

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from ..host.device import empty_cache, free_beside_other_programs, free_bytes, is_out_of_memory
from ..host.progress import log
from ..offload.executor import Executor
from ..offload.meter import Meter
from ..offload.plan import Costs, Keep, Plan, Planner, gigabytes
from .settings import PerformanceSettings

_FILLED = 0.9  # of the cap. The rest is for the allocator's gaps, and for other programs on the card.
_LEVELS = {"automatic": [], "every block": [Keep.INPUTS], "no block": [Keep.EVERYTHING]}


class Memory:
    def __init__(self, device: torch.device, settings: PerformanceSettings) -> None:
        self._settings, self._device = settings, device
        self.meter = Meter(device)
        self._limit = int(settings.memory_limit_gb * 2**30) or 2**62
        self.cap = min(free_bytes(device), self._limit)
        self._planner: Planner | None = None
        self.budget = float("inf")  # that running out of memory has led to
        self._needs_room: set[Callable[..., Any]] = set()

    @contextmanager
    def capped(self) -> Iterator[None]:
        try:
            with self.meter.capped(self.cap):
                yield
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            raise self._too_large("more") from error

    def _too_large(self, need: str) -> RuntimeError:
        cure = "raise `memory_limit_gb`" if self.cap == self._limit else "close other programs"
        return RuntimeError(
            f"This run has {gigabytes(max(self.cap, 0))} on {self._device} and needs {need}, even with every block "
            f"streamed and recomputed. Lower `resolution` or `frames` in Load Dataset, or `rank`, or {cure}."
        )

    def plan(self, executor: Executor, costs: Costs, micro_batches: Sequence[int]) -> None:
        settings, self._costs, self._micro_batches = self._settings, costs, micro_batches
        self._executor, self._planner = executor, Planner(costs, micro_batches)
        if not self.meter.counts:  # the weights are in place by now, and are not in the costs
            self.cap = min(max(free_bytes(self._device), self._planner.smallest().peak), self._limit)
        if (least := self._planner.smallest().peak) > self.cap:
            raise self._too_large(gigabytes(least))
        swapped = None if settings.blocks_to_swap < 0 else settings.blocks_to_swap
        wanted = Planner(costs, micro_batches, swapped, _LEVELS[settings.recompute])
        plan = wanted.fastest(_FILLED * self.cap) or wanted.smallest()
        if plan.peak > self.cap:
            raise ValueError(
                f"With these Performance Settings the run needs {gigabytes(plan.peak)} but has {gigabytes(self.cap)}. "
                "Set `blocks_to_swap` to -1 and `recompute` to automatic, and it will fit."
            )
        if plan.peak > self.budget:  # memory has run out before
            plan = self._fastest(self.budget)
        self.meter.peak()  # what went before is no part of this plan
        self.fitting(lambda: None, plan)

    def use_freed(self, size: int) -> None:
        if self._planner:
            self.plan(self._executor, replace(self._costs, fixed=self._costs.fixed - size), self._micro_batches)

    def fitting[Value](self, work: Callable[[], Value], plan: Plan | None = None) -> Value:
        """Do some work, and if memory runs out, tighten the plan and do it again. Overrides then give way."""
        while True:
            try:
                if plan:
                    self._executor.adopt(plan)
                return self._enforced(work)
            except RuntimeError as error:
                if self._planner is None or not is_out_of_memory(error) or plan == self._planner.smallest():
                    raise
            self._tidy()
            self.meter.peak()  # that was the failed attempt's
            plan = self._within(0.85 * self._executor.plan.peak, "Memory ran out")

    def _enforced[Value](self, work: Callable[[], Value]) -> Value:
        result = work()
        self.meter.enforce()
        return result

    def _fastest(self, budget: float) -> Plan:
        assert self._planner
        return self._planner.fastest(budget) or self._planner.smallest()

    def _within(self, budget: float, reason: str) -> Plan:
        self.budget, plan = budget, self._fastest(budget)
        log(f"{reason}, so the plan is now: {plan.describe()}.")
        return plan

    def follow(self, budget: float) -> None:
        """Another rank has run out of memory, and this one will meet the same samples."""
        if budget < self.budget:
            self.fitting(lambda: None, self._within(budget, "Memory ran out"))

    def before_step(self) -> None:
        """On Windows no allocation fails when another program fills the card: the driver spills to RAM, and crawls."""
        self.meter.trim()
        if self._planner is None or (free := free_beside_other_programs(self._device)) is None:
            return
        room, peak = free + self.meter.reserved(), self._executor.plan.peak
        if room < peak and self._planner.smallest().peak < peak:
            self.fitting(self._tidy, self._within(_FILLED * room, "Less of the card's memory is free"))

    def with_room[Value](self, work: Callable[..., Value], *arguments: Any) -> Value:
        """Work between steps, such as a preview. If it needs the room, the weights leave the card meanwhile."""
        executor, plan = self._executor, self._executor.plan
        if work not in self._needs_room:
            try:
                return self._enforced(partial(work, *arguments))
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
            self._needs_room.add(work)
        try:
            self._tidy()
            executor.adopt(replace(plan, streamed=frozenset(executor.streamer.sizes)))
            return work(*arguments)
        finally:
            self.meter.peak()  # that was no step's
            self.fitting(self._tidy, plan)

    def _tidy(self) -> None:
        """Call outside `except`, where the traceback has let go of the failed work."""
        gc.collect()
        empty_cache(self._device)
