"""Searches for the fastest memory plan that fits."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from .plan import Keep, MemoryPlan
from .stream import buffer_bytes

_GOLDEN_RATIO = (5**0.5 - 1) / 2  # its multiples, modulo 1, spread evenly however few are taken
_COPY_OVERHEAD = 0.05  # copies hide behind compute, but cost this share of their time all the same


@dataclass(frozen=True)
class BlockCost:
    """For one sample. `held` and `seconds` have an entry for each level of `Keep`."""

    weights: int  # bytes that streaming takes off the device
    held: Sequence[int]  # bytes of activations between the two passes
    seconds: Sequence[float]  # beyond the one forward and backward pass that every plan has
    peak: int  # bytes in use during its backward pass, beyond what earlier blocks hold

    def scaled(self, ratio: float) -> "BlockCost":
        held = [int(ratio * size) for size in self.held]
        seconds = [ratio * time for time in self.seconds]
        return BlockCost(self.weights, held, seconds, int(ratio * self.peak))


@dataclass(frozen=True)
class Costs:
    blocks: Mapping[str, BlockCost]  # in the order in which they run
    fixed: int  # bytes that no plan changes
    forward_peak: int  # bytes in use up to the loss, beyond what the blocks hold
    seconds: float  # of one sample's two passes
    seconds_per_byte: float  # from host to device
    lowest_keep: Keep  # offloading activations needs a device with memory of its own

    def scaled(self, ratio: float) -> "Costs":
        """For a sample so many times as large."""
        blocks = {name: cost.scaled(ratio) for name, cost in self.blocks.items()}
        return replace(self, blocks=blocks, forward_peak=int(ratio * self.forward_peak), seconds=ratio * self.seconds)


class Planner:
    """Inside, a `choice` is an array [blocks] with each block's level of `Keep`, as an index into `_levels`."""

    def __init__(
        self,
        costs: Costs,
        micro_batches: Sequence[int],
        streamed_count: int | None = None,
        levels: Sequence[Keep] = tuple(Keep),
    ) -> None:
        """`streamed_count` and `levels` narrow the search, for a user who overrides it."""
        self._costs = costs
        self._micro_batches = sorted(micro_batches, reverse=True)  # among equally fast plans, the first wins
        self._levels = sorted({max(level, costs.lowest_keep) for level in levels})

        blocks = costs.blocks.values()
        self._rows = np.arange(len(blocks))
        self._held = self._by_level([block.held for block in blocks])
        self._seconds = self._by_level([block.seconds for block in blocks])
        self._peaks = np.array([*(block.peak for block in blocks), costs.forward_peak], float)  # [blocks + 1]

        self._weights = {name: block.weights for name, block in costs.blocks.items() if block.weights}
        counts = range(len(self._weights) + 1) if streamed_count is None else [streamed_count]
        # Buffers are as large as the largest streamed block, so neither small nor large blocks always come first.
        sets = {self._blocks_to_stream(count, largest) for count in counts for largest in (False, True)}
        self._streamed_sets = sorted(sets, key=self._bytes_of)

    def fastest(self, budget: float) -> MemoryPlan | None:
        """The fastest plan within so many bytes, if any fits."""
        candidates = list(self._candidates(budget))
        if not candidates:
            return None
        _, plan = min(candidates, key=lambda candidate: candidate[0])
        return plan

    def smallest(self) -> MemoryPlan:
        lowest = np.zeros(len(self._rows), int)
        plans = (self._plan(lowest, streamed, self._micro_batches[-1]) for streamed in self._streamed_sets)
        return min(plans, key=lambda plan: plan.peak)

    def _by_level(self, values: Sequence[Sequence[float]]) -> np.ndarray:
        """[blocks, levels], with only the levels that may be chosen."""
        return np.array(values, float).reshape(-1, len(Keep))[:, self._levels]

    def _candidates(self, budget: float) -> Iterator[tuple[float, MemoryPlan]]:
        """Plans that fit, each with its seconds for one sample."""
        for micro_batch in self._micro_batches:
            for streamed in self._streamed_sets:
                choice = self._choose_levels((budget - self._resident_bytes(streamed)) // micro_batch)
                if choice is None:
                    continue
                compute = self._costs.seconds + self._seconds[self._rows, choice].sum()
                transfer = 2 * self._costs.seconds_per_byte * self._bytes_of(streamed) / micro_batch
                yield max(compute, transfer) + _COPY_OVERHEAD * transfer, self._plan(choice, streamed, micro_batch)
                if (choice == len(self._levels) - 1).all():  # streaming more can gain nothing
                    break

    def _bytes_of(self, blocks: Collection[str]) -> int:
        return sum(self._weights[name] for name in blocks)

    def _blocks_to_stream(self, count: int, largest: bool) -> frozenset[str]:
        """The smallest or the largest blocks. Among equals they are spread evenly, to hide copies behind the rest."""
        ranked = sorted(
            (-size if largest else size, index * _GOLDEN_RATIO % 1, name)
            for index, (name, size) in enumerate(self._weights.items())
        )
        return frozenset(name for _, _, name in ranked[:count])

    def _resident_bytes(self, streamed: frozenset[str]) -> int:
        """All but activations."""
        weights = self._bytes_of(self._weights) - self._bytes_of(streamed)
        return self._costs.fixed + weights + buffer_bytes([self._weights[name] for name in streamed])

    def _activation_bytes(self, choice: np.ndarray) -> np.ndarray:
        """[blocks + 1]: those in use during each block's backward pass, and last at the loss."""
        held_by_earlier_blocks = np.concatenate([[0], self._held[self._rows, choice].cumsum()])
        return self._peaks + held_by_earlier_blocks

    def _choose_levels(self, room: float) -> np.ndarray | None:
        """Greedily raises the level wherever a byte saves the most time, until no more fits."""
        highest = np.full(len(self._rows), len(self._levels) - 1)
        if self._activation_bytes(highest).max() <= room:
            return highest
        choice = np.zeros(len(self._rows), int)
        while True:
            in_use = self._activation_bytes(choice)
            if in_use.max() > room:
                return None
            # What a block holds counts towards the peak of every block after it.
            highest_later_peak = np.maximum.accumulate(in_use[::-1])[::-1][1:]  # [blocks]
            more_bytes = self._held - self._held[self._rows, choice][:, None]  # [blocks, levels]
            seconds_saved = self._seconds[self._rows, choice][:, None] - self._seconds
            is_higher = np.arange(len(self._levels)) > choice[:, None]
            possible = is_higher & (more_bytes <= (room - highest_later_peak)[:, None])
            if not possible.any():
                return choice
            gain = np.where(possible, seconds_saved / more_bytes.clip(1), -np.inf)
            block, level = np.unravel_index(gain.argmax(), gain.shape)
            choice[block] = level

    def _plan(self, choice: np.ndarray, streamed: frozenset[str], micro_batch: int) -> MemoryPlan:
        keep = {name: self._levels[index] for name, index in zip(self._costs.blocks, choice, strict=True)}
        peak = self._resident_bytes(streamed) + micro_batch * self._activation_bytes(choice).max()
        return MemoryPlan(keep, streamed, micro_batch, int(peak))
