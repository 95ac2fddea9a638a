"""Where a search stands. The fields' names are part of the stored format of resume state."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypedDict

from torch import Tensor

type Snapshot = Mapping[str, Any]  # from `Trainer.snapshot`
type Overrides = Mapping[str, object]  # settings, by keys such as `rank` or `optimizer.ema`


class Scored(TypedDict):
    """Averaged weights, and their held-out loss."""

    loss: float
    step: int
    weights: list[Tensor]
    frozen: int  # how many of them no longer trained


@dataclass
class SearchState:
    first_step: int  # at which the trials began
    steps: int  # the run's at that time, so that raising `steps` changes no trial
    settled_at: int | None = None  # the step at which the trials ended

    # The trials. A leg is some steps of one of them.
    origin: Snapshot | None = None  # what each starts from
    start_loss: float = 0  # on the held-out pictures, there
    first_rate: float = 1  # as a multiple of Graft's own
    results: list[tuple[float, float]] = field(default_factory=list)  # each leg's held-out and training loss
    waiting: dict[int, Snapshot] = field(default_factory=dict)  # the trials that can still win, by their numbers
    leg_ends_at: int | None = None
    training_losses: list[float] = field(default_factory=list)  # of this leg

    # After the trials.
    best: list[Scored] = field(default_factory=list)  # the lowest loss first
    scored_at: int | None = None
    misses: int = 0  # scores in a row that were not the best
    ended_for: int | None = None  # the `steps` for which the run has been given its best weights

    @property
    def may_have_work_left(self) -> bool:
        """Not if it only stands for the outcome of an earlier search."""
        return self.settled_at is None or bool(self.best)
