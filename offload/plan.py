"""A memory plan, and the search for the fastest one that fits."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum

import numpy as np

from .stream import SLOTS


class Keep(IntEnum):
    """What a block holds on the device between its forward and its backward pass."""

    NOTHING = 0  # its inputs wait on the host
    INPUTS = 1
    ATTENTION = 2  # its inputs and attention outputs
    EVERYTHING = 3


@dataclass(frozen=True)
class Plan:
    keep: Mapping[str, Keep] = field(default_factory=dict)  # a block that is not named keeps everything
    streamed: frozenset[str] = frozenset()
    micro_batch: int = 1
    peak: int = 0  # bytes, as estimated

    def describe(self) -> str:
        levels = list(self.keep.values())
        counts = {
            "streamed": len(self.streamed),
            "recomputed": sum(level < Keep.EVERYTHING for level in levels),
            "parked": levels.count(Keep.NOTHING),
        }
        words = [f"{count} of {len(levels)} blocks {what}" for what, count in counts.items() if count]
        return ", ".join([*(words or ["no block streamed or recomputed"]), f"about {gigabytes(self.peak)}"])


def gigabytes(size: float) -> str:
    return f"{size / 2**30:.1f} GB" if size >= 2**30 else f"{size / 2**20:.3g} MB"


@dataclass(frozen=True)
class BlockCost:
    """For one sample. `held` and `seconds` have an entry for each level of `Keep`."""

    weights: int  # bytes that streaming takes off the device
    held: Sequence[int]
    seconds: Sequence[float]  # beyond the one forward and backward pass that every plan has
    peak: int  # bytes in use during its backward pass, beyond what earlier blocks hold


@dataclass(frozen=True)
class Costs:
    blocks: Mapping[str, BlockCost]  # in the order in which they run
    fixed: int  # bytes that no plan changes
    forward_peak: int  # bytes in use up to the loss, beyond what the blocks hold
    seconds: float  # of one sample's two passes
    seconds_a_byte: float  # from host to device
    least: Keep  # parking needs a device with memory of its own

    def scaled(self, ratio: float) -> "Costs":
        """For a sample so many times as large."""
        blocks = {
            name: BlockCost(
                b.weights, [int(ratio * n) for n in b.held], [ratio * s for s in b.seconds], int(ratio * b.peak)
            )
            for name, b in self.blocks.items()
        }
        return replace(self, blocks=blocks, forward_peak=int(ratio * self.forward_peak), seconds=ratio * self.seconds)


class Planner:
    """`swapped` and `levels` narrow the search, for a user who overrides it."""

    def __init__(
        self, costs: Costs, micro_batches: Sequence[int], swapped: int | None = None, levels: Sequence[Keep] = ()
    ) -> None:
        self._costs, self._micro_batches = costs, sorted(micro_batches, reverse=True)
        self._levels = sorted({max(level, costs.least) for level in levels or Keep})
        blocks = costs.blocks.values()
        self._held = np.array([block.held for block in blocks], float).reshape(-1, len(Keep))[:, self._levels]
        self._seconds = np.array([block.seconds for block in blocks], float).reshape(-1, len(Keep))[:, self._levels]
        self._peaks = np.array([*(block.peak for block in blocks), costs.forward_peak], float)
        self._movable = {name: block.weights for name, block in costs.blocks.items() if block.weights}
        counts = range(len(self._movable) + 1) if swapped is None else [swapped]
        # Buffers are as large as the largest streamed block, so neither small nor large blocks always come first.
        self._choices = sorted({self._streamed(count, sign) for count in counts for sign in (1, -1)}, key=self._bytes)

    def fastest(self, budget: float) -> Plan | None:
        """The fastest plan within so many bytes."""
        return min(self._candidates(budget), key=lambda pair: pair[0], default=(0, None))[1]

    def smallest(self) -> Plan:
        lowest = np.zeros(len(self._held), int)
        plans = (self._plan(lowest, streamed, self._micro_batches[-1]) for streamed in self._choices)
        return min(plans, key=lambda plan: plan.peak)

    def _candidates(self, budget: float) -> Iterator[tuple[float, Plan]]:
        for size in self._micro_batches:
            for streamed in self._choices:
                chosen = self._spend((budget - self._weights(streamed)) // size)
                if chosen is None:
                    continue
                compute = self._costs.seconds + self._seconds[np.arange(len(chosen)), chosen].sum()
                transfer = 2 * self._costs.seconds_a_byte * self._bytes(streamed) / size
                # Copies hide behind compute, though not for free. Among equals, the larger micro-batch came first.
                yield max(compute, transfer) + 0.05 * transfer, self._plan(chosen, streamed, size)
                if (chosen == len(self._levels) - 1).all():  # streaming more can gain nothing
                    break

    def _bytes(self, streamed: Collection[str]) -> int:
        return sum(self._movable[name] for name in streamed)

    def _streamed(self, count: int, sign: int) -> frozenset[str]:
        """The smallest or the largest blocks. Among equals they are spread evenly, to hide copies behind the rest."""
        golden = (5**0.5 - 1) / 2
        order = sorted((sign * size, i * golden % 1, name) for i, (name, size) in enumerate(self._movable.items()))
        return frozenset(name for _, _, name in order[:count])

    def _weights(self, streamed: frozenset[str]) -> int:
        buffers = min(SLOTS, len(streamed)) * max((self._movable[name] for name in streamed), default=0)
        return self._costs.fixed + buffers + self._bytes(self._movable) - self._bytes(streamed)

    def _in_use(self, chosen: np.ndarray) -> np.ndarray:
        """Activation bytes during each block's backward pass, and last at the loss."""
        return self._peaks + np.concatenate([[0], self._held[np.arange(len(chosen)), chosen].cumsum()])

    def _spend(self, room: float) -> np.ndarray | None:
        """Each block's level, raised wherever a byte saves the most time until no more fits."""
        rows = np.arange(len(self._held))
        if self._in_use(highest := np.full(len(rows), len(self._levels) - 1)).max() <= room:
            return highest
        chosen = np.zeros(len(rows), int)
        while (in_use := self._in_use(chosen)).max() <= room:
            slack = room - np.maximum.accumulate(in_use[::-1])[::-1][1:]  # a block's bytes burden those after it
            more = self._held - self._held[rows, chosen][:, None]
            saved = self._seconds[rows, chosen][:, None] - self._seconds
            possible = (np.arange(len(self._levels)) > chosen[:, None]) & (more <= slack[:, None])
            if not possible.any():
                return chosen
            row, level = np.unravel_index(np.where(possible, saved / more.clip(1), -np.inf).argmax(), more.shape)
            chosen[row] = level
        return None

    def _plan(self, chosen: np.ndarray, streamed: frozenset[str], size: int) -> Plan:
        keep = {name: self._levels[index] for name, index in zip(self._costs.blocks, chosen, strict=True)}
        return Plan(keep, streamed, size, int(self._weights(streamed) + size * self._in_use(chosen).max()))
