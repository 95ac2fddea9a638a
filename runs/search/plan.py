"""Which trial runs next, at which rate and for how long. It is a function of the results so far, and has no tensors.

First each candidate's rate is found on a ladder. Then successive halving picks one of the candidates.
"""

import itertools
import math
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from .candidates import Candidate
from .ladder import Ladder, Result, rate_for_the_run

_MOST_RUNGS = 7  # that one candidate tries
_BUDGET_PER_CANDIDATE = _MOST_RUNGS + 2  # in rate trials. What the ladders leave goes to the halving.
_SHORTEST_TRIAL = 2  # steps


@dataclass(frozen=True)
class Trial:
    number: int  # from 1
    candidate: Candidate
    rate_factor: float  # on Graft's own rate, if the candidate finds its rate


@dataclass(frozen=True)
class Leg:
    """Some steps of one trial, and then a score."""

    trial: Trial
    steps: int
    finds_rate: bool
    rivals: frozenset[int]  # the numbers of the other trials that can still win

    @property
    def as_winner(self) -> Trial:
        """Its trial, at the rate with which that would go on."""
        if not self.finds_rate:
            return self.trial
        return replace(self.trial, rate_factor=rate_for_the_run(self.trial.rate_factor))


type Legs[Outcome] = Generator[Leg, Result, Outcome]  # each leg is answered with its result


def fewest_steps(candidates: int, budget: float) -> int:
    """That a run needs for a search."""
    return math.ceil(round(_SHORTEST_TRIAL * _BUDGET_PER_CANDIDATE * candidates / budget, 6))


@dataclass(frozen=True)
class Plan:
    candidates: Sequence[Candidate]
    budget: int  # the most steps that all the trials take
    first_rate: float  # as a multiple of Graft's own
    start_loss: float

    def replay(self, results: Iterable[Result]) -> tuple[list[Leg], Trial | None]:
        """The legs that gave these results, and the next one. If there is no next one, the winner."""
        upcoming = self._legs()
        legs = []
        try:
            legs.append(next(upcoming))
            for result in results:
                legs.append(upcoming.send(result))
        except StopIteration as end:
            return legs, end.value
        return legs, None

    @property
    def _rate_steps(self) -> int:
        return max(1, self.budget // (_BUDGET_PER_CANDIDATE * len(self.candidates)))

    def _legs(self) -> Legs[Trial]:
        numbers = itertools.count(1)
        trials: list[Trial] = []
        first_rate = self.first_rate
        left = self.budget
        for candidate in self.candidates:
            if not candidate.finds_rate:
                trials.append(Trial(next(numbers), candidate, 1))
                continue
            ladder = Ladder(first_rate, self.start_loss)
            trials.append((yield from self._climb(ladder, candidate, numbers, _numbers(trials))))
            first_rate = trials[-1].rate_factor  # the next candidate's is likely to be near
            left -= len(ladder) * self._rate_steps
        return (yield from _halve(trials, left))

    def _climb(
        self, ladder: Ladder, candidate: Candidate, numbers: Iterator[int], rivals: frozenset[int]
    ) -> Legs[Trial]:
        legs: dict[float, Leg] = {}
        while len(legs) < _MOST_RUNGS and (rate := ladder.next_rate()):
            own = {legs[ladder.winner].trial.number} if legs else set()
            legs[rate] = Leg(Trial(next(numbers), candidate, rate), self._rate_steps, True, rivals | own)
            result = yield legs[rate]
            ladder.add(rate, result)
        return legs[ladder.winner].as_winner


def _halve(trials: list[Trial], budget: int) -> Legs[Trial]:
    """Successive halving: each round takes an equal part of the steps, and only its better half goes on."""
    rounds = math.ceil(math.log2(len(trials)))
    while len(trials) > 1:
        steps = max(1, budget // (rounds * len(trials)))
        going_on = math.ceil(len(trials) / 2)
        losses: dict[Trial, float] = {}
        for index, trial in enumerate(trials):
            ahead = sorted(losses, key=losses.__getitem__)[:going_on]
            result = yield Leg(trial, steps, False, _numbers([*ahead, *trials[index + 1 :]]))
            losses[trial] = result.held_out_loss
        trials = sorted(losses, key=losses.__getitem__)[:going_on]
    return trials[0]


def _numbers(trials: Iterable[Trial]) -> frozenset[int]:
    return frozenset(trial.number for trial in trials)
