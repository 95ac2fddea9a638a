"""Searches for the fastest memory plan that fits.

Weights cannot move between steps for free, so all sizes of sample stream the same ones. Each class of sizes then gets
its own levels of keeping and its own micro-batch.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from .costs import Costs, WeightCost
from .levels import Levels, LevelSearch
from .plan import BUFFERS, PASSES_AHEAD, Keep, MemoryPlan
from .stream import buffer_bytes

_GOLDEN_RATIO = (5**0.5 - 1) / 2  # its multiples, modulo 1, spread evenly however few are taken
# The share of its time that a copy costs even when it hides behind computing. It takes bandwidth at both ends, and a
# streamed weight is converted to int8 at each use.
_COPY_OVERHEAD = 0.25


class _Candidate(NamedTuple):
    seconds: float  # for one sample
    plan: MemoryPlan


class Planner:
    def __init__(
        self,
        weights: Mapping[str, WeightCost],
        sizes: Sequence[Costs],
        micro_batches: Sequence[int],
        streamed_count: int | None = None,
        levels: Sequence[Keep] = tuple(Keep),
    ) -> None:
        """`sizes` starts with the largest. `streamed_count` and `levels` narrow the search, as a user may."""
        self._weights = weights
        self._sizes = [(costs, LevelSearch(costs, levels)) for costs in sizes]
        self._micro_batches = sorted(micro_batches, reverse=True)  # among equally fast plans, the first wins

        self._precomputed = frozenset(name for name, weight in weights.items() if weight.is_precomputed)
        counts = range(len(weights) - len(self._precomputed) + 1) if streamed_count is None else [streamed_count]
        sets = {blocks | self._precomputed for count in counts for blocks in self._sets_of(count)}
        if 0 in counts:
            sets.add(frozenset())
        self._streamed_sets = sorted(sets, key=self._sent_bytes)

    def fastest(self, budget: float) -> MemoryPlan | None:
        """The fastest plan within so many bytes, if any fits."""
        best = None
        for streamed in self._streamed_sets:
            if best and self._least_seconds(streamed) >= best.seconds:
                continue
            candidate = self._for_all_sizes(streamed, budget)
            if candidate and (best is None or candidate.seconds < best.seconds):
                best = candidate
        return best.plan if best else None

    def smallest(self, buffers: int = BUFFERS) -> MemoryPlan:
        costs, search = self._sizes[0]
        streamed = min(self._streamed_sets, key=lambda names: self._weight_bytes(names, buffers))
        return self._plan(costs, search.lowest(), streamed, self._micro_batches[-1], buffers)

    def _for_all_sizes(self, streamed: frozenset[str], budget: float) -> _Candidate | None:
        seconds = 0.0
        plans = {}
        for costs, search in self._sizes:
            candidate = self._for_one_size(costs, search, streamed, budget)
            if candidate is None:
                return None
            seconds += costs.share * candidate.seconds
            plans[costs.size] = candidate.plan
        peak = max(plan.peak for plan in plans.values())
        largest = plans.pop(max(plans))
        return _Candidate(seconds, replace(largest, peak=peak, smaller=plans))

    def _for_one_size(
        self, costs: Costs, search: LevelSearch, streamed: frozenset[str], budget: float
    ) -> _Candidate | None:
        room = budget - costs.fixed - self._weight_bytes(streamed)
        candidates = []
        for micro_batch in self._micro_batches:
            levels = search.fastest(room // micro_batch)
            if levels:
                seconds = self._seconds(costs, levels.seconds, streamed, micro_batch)
                candidates.append(_Candidate(seconds, self._plan(costs, levels, streamed, micro_batch)))
        return min(candidates, key=lambda candidate: candidate.seconds, default=None)

    def _least_seconds(self, streamed: frozenset[str]) -> float:
        """If nothing had to be recomputed."""
        return sum(costs.share * self._seconds(costs, 0, streamed, self._micro_batches[0]) for costs, _ in self._sizes)

    def _seconds(self, costs: Costs, recomputing: float, streamed: frozenset[str], micro_batch: int) -> float:
        """For one sample. Each pass needs every streamed block, and only its own computing can hide those copies."""
        seconds_per_byte = costs.seconds_per_byte / micro_batch
        transfer = seconds_per_byte * self._sent_bytes(streamed - self._precomputed)
        forward = max(costs.seconds, transfer)
        backward = max(costs.seconds + recomputing, transfer)
        precomputing = seconds_per_byte * self._sent_bytes(streamed & self._precomputed) / PASSES_AHEAD
        return forward + backward + 2 * _COPY_OVERHEAD * transfer + precomputing

    def _plan(
        self, costs: Costs, levels: Levels, streamed: frozenset[str], micro_batch: int, buffers: int = BUFFERS
    ) -> MemoryPlan:
        peak = costs.fixed + self._weight_bytes(streamed, buffers) + micro_batch * levels.peak
        with_tails = (name for name, level in levels.keep.items() if level == Keep.ATTENTION)
        tails = {name: micro_batch * costs.blocks[name].tail for name in with_tails}
        return MemoryPlan(levels.keep, streamed, micro_batch, peak, buffers, tails)

    def _sets_of(self, count: int) -> Iterator[frozenset[str]]:
        """Buffers are as large as the largest streamed block, so neither small nor large blocks always come first."""
        sizes = {name: weight.sent for name, weight in self._weights.items() if not weight.is_precomputed}
        # Among equals they are spread evenly, to hide copies behind the rest.
        places = {name: index * _GOLDEN_RATIO % 1 for index, name in enumerate(sizes)}
        smallest = sorted(sizes, key=lambda name: (sizes[name], places[name]))
        largest = sorted(sizes, key=lambda name: (-sizes[name], places[name]))
        yield frozenset(smallest[:count])
        yield frozenset(largest[:count])
        if 1 < count < len(sizes):  # the last large one may free more than is needed
            yield frozenset([*largest[: count - 1], largest[-1]])

    def _sent_bytes(self, names: Collection[str]) -> int:
        return sum(self._weights[name].sent for name in names)

    def _weight_bytes(self, streamed: frozenset[str], buffers: int = BUFFERS) -> int:
        """On the device, with the buffers."""
        resident = sum(weight.resident for name, weight in self._weights.items() if name not in streamed)
        return resident + buffer_bytes([self._weights[name].sent for name in streamed], buffers)
