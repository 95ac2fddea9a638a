"""What a search has found, as a run's metrics tell it. So it outlasts the resume state, and goes to branches."""

from collections.abc import Collection
from dataclasses import dataclass

from ...training.search_state import Overrides, SearchState
from ...training.trainer import Trainer
from ..folder import RunFolder
from ..metrics import Record, read_records


@dataclass(frozen=True)
class Outcome:
    overrides: Overrides
    rate_factor: float

    def continue_in(self, trainer: Trainer) -> None:
        """The trainer has the weights and the overrides by now. It will run no trials."""
        step = trainer.steps_done
        trainer.optimizers.rate_factor = self.rate_factor
        trainer.search = SearchState(step, trainer.settings.steps, settled_at=step)


def outcome_at(folder: RunFolder, step: int) -> Outcome | None:
    """None if the run has no search, or if its trials were not over by this step."""
    if not folder.settings()["identity"].get("search"):
        return None
    latest: Record = {}
    for record in read_records(folder):
        if record["step"] <= step:
            latest = record if "search_start" in record else latest | record  # a branch may search anew
    return Outcome(latest["settings"], latest["rate_factor"]) if "winner" in latest else None


def keeps_search(changed: Collection[str]) -> bool:
    """Whether a branch in which these keys of the identity differ would have searched as its parent did."""
    return not any(key.startswith("search") or key == "learning_rate" for key in changed)
