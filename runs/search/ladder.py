"""Finds a learning rate by short trials, each three times the last or a third of it.

A short trial is a biased guide. Noise shows at once and progress slowly, which favours low rates. And a rate that a
few steps survive may ruin a whole run, which favours high ones. So the search leaves Graft's own rate only on clear
evidence, and then goes on more slowly than the trial that won.
"""

import math
from typing import NamedTuple

_RATIO = 3  # between two rungs

# A trial is tied with the best if it has this share of its gain, or if their losses are this close.
_TIED_GAIN = 2 / 3
_TIED_LOSS = 0.001
# A trial is unstable if, on the same samples, its training loss is this many times that of a lower rate.
_UNSTABLE = 1.15


class Result(NamedTuple):
    """Of some steps of a trial. A loss that is not finite is infinite."""

    held_out_loss: float
    training_loss: float  # the mean over those steps


class Ladder:
    """Its rates are multiples of the one that Graft would choose."""

    def __init__(self, first_rate: float, start_loss: float) -> None:
        self._start_loss = start_loss
        self._results: dict[float, Result] = {}  # by rate
        self.winner = first_rate  # so far

    def __len__(self) -> int:
        return len(self._results)

    def next_rate(self) -> float | None:
        """None once the winner has been compared on each side that matters."""
        if not self._results:
            return self.winner
        lowest = min(self._results)
        highest = max(self._results)
        is_usual = _is_usual(self.winner)

        if not self._is_tied(self.winner) or (self.winner == lowest and lowest > 1 and not is_usual):
            return lowest / _RATIO
        if self.winner == highest:
            return highest * _RATIO
        has_room_above = is_usual and self._is_tied(highest)
        return lowest / _RATIO if self.winner == lowest and not has_room_above else None

    def add(self, rate: float, result: Result) -> None:
        """It meets the winner. If both are tied, the nearer to Graft's own rate wins. If neither is, the lower."""
        self._results[rate] = result
        pair = self.winner, rate
        self.winner = min(filter(self._is_tied, pair), key=lambda own: abs(math.log(own)), default=min(pair))

    def _is_tied(self, rate: float) -> bool:
        """With the best of all, or with the start if that is the best."""
        losses = {own: result.held_out_loss for own, result in self._results.items() if self._is_stable(own)}
        best = min(self._start_loss, *losses.values())
        margin = max((1 - _TIED_GAIN) * (self._start_loss - best), _TIED_LOSS * self._start_loss)
        return rate in losses and losses[rate] <= best + margin

    def _is_stable(self, rate: float) -> bool:
        up_to_it = (result.training_loss for own, result in self._results.items() if own <= rate)
        return self._results[rate].training_loss <= _UNSTABLE * min(up_to_it)


def rate_for_the_run(winner: float) -> float:
    """A rung below the winner, unless that is Graft's own rate."""
    return winner if _is_usual(winner) else winner / _RATIO


def _is_usual(rate: float) -> bool:
    """Whether it is the rung nearest to Graft's own rate."""
    return abs(math.log(rate, _RATIO)) <= 0.5
