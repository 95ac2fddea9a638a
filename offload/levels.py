"""Chooses what each block keeps between the two passes, within the room that the weights leave."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .costs import Costs
from .plan import Keep


class Levels(NamedTuple):
    """With their costs for one sample."""

    keep: dict[str, Keep]
    peak: int  # bytes of activations
    seconds: float  # of recomputing and offloading


class LevelSearch:
    """Inside, a `choice` is an array [blocks] with each block's level of `Keep`, as an index into `_levels`."""

    def __init__(self, costs: Costs, levels: Sequence[Keep]) -> None:
        self._names = list(costs.blocks)
        self._levels = sorted({max(level, costs.lowest_keep) for level in levels})
        blocks = costs.blocks.values()
        self._rows = np.arange(len(blocks))
        self._held = self._by_level([block.held for block in blocks])
        self._seconds = self._by_level([block.seconds for block in blocks])
        self._peaks = np.array([*(block.peak for block in blocks), costs.forward_peak], float)  # [blocks + 1]

    def lowest(self) -> Levels:
        return self._as_levels(np.zeros(len(self._rows), int))

    def fastest(self, room: float) -> Levels | None:
        """Greedily raises the level wherever a byte saves the most time, until no more fits."""
        highest = np.full(len(self._rows), len(self._levels) - 1)
        if self._activation_bytes(highest).max() <= room:
            return self._as_levels(highest)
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
                return self._as_levels(choice)
            gain = np.where(possible, seconds_saved / more_bytes.clip(1), -np.inf)
            block, level = np.unravel_index(gain.argmax(), gain.shape)
            choice[block] = level

    def _by_level(self, values: Sequence[Sequence[float]]) -> np.ndarray:
        """[blocks, levels], with only the levels that may be chosen."""
        return np.array(values, float).reshape(-1, len(Keep))[:, self._levels]

    def _activation_bytes(self, choice: np.ndarray) -> np.ndarray:
        """[blocks + 1]: those in use during each block's backward pass, and last at the loss."""
        held_by_earlier_blocks = np.concatenate([[0], self._held[self._rows, choice].cumsum()])
        return self._peaks + held_by_earlier_blocks

    def _as_levels(self, choice: np.ndarray) -> Levels:
        keep = {name: self._levels[index] for name, index in zip(self._names, choice, strict=True)}
        return Levels(keep, int(self._activation_bytes(choice).max()), self._seconds[self._rows, choice].sum())
