"""What a search needs of a run's data and settings."""

import math
from collections.abc import Sequence

from ...adapters import ALGORITHMS
from ...adapters.settings import NO_FILE
from ...dataset.data import Data, Example
from ...training.model import TrainableModel, chosen_parts
from ...training.settings import TrainSettings
from ...training.validation import choose_held_out
from .candidates import candidates_of, read_lists, reshapes_adapter
from .plan import fewest_steps

_FEWEST_PICTURES = 5
_USUAL_SHARE = 0.1  # of the pictures, that a search holds out
_FEWEST_SCORED = 2
_MOST_SCORED = 16
_STEPS_PER_SCORED_SAMPLE = 150  # which keeps scoring a small part of a run


def held_out_share(data: Data, settings: TrainSettings) -> float:
    """The user's own. Without one, a search that has no validation data holds out a few pictures."""
    if settings.validation_share or not settings.search or data.with_role("validation"):
        return settings.validation_share
    pictures = _picture_count(data)
    wanted = max(_FEWEST_SCORED, round(_USUAL_SHARE * pictures))
    most = _MOST_SCORED if settings.optimizer.epochs else _most_scored(settings.steps)
    return min(wanted, most) / pictures


def scored_examples(data: Data, steps: int) -> Sequence[Example]:
    """The validation examples, or as many as a run of this length can afford."""
    examples = data.with_role("validation")
    return examples[:: math.ceil(len(examples) / _most_scored(steps))]


def check_search(data: Data, settings: TrainSettings) -> None:
    """Refuses all that can be refused without the model."""
    candidates = candidates_of(settings)
    if settings.adapter.continue_from != NO_FILE and any(map(reshapes_adapter, candidates)):
        raise ValueError(
            "The file in `continue_from` decides the adapter, so Search Settings cannot list its settings."
        )
    algorithms = {settings.overridden(candidate.overrides).algorithm for candidate in candidates}
    if data.is_slider and not all(ALGORITHMS[name].additive for name in algorithms):
        raise ValueError("A slider needs LoRA, LoHa or LoKr. Take the others out of Search Settings' `algorithms`.")
    if data.with_role("validation"):
        return
    advice = "Add pictures, or connect a dataset with the role `validation`."
    if not settings.validation_share and _picture_count(data) < _FEWEST_PICTURES:
        raise ValueError(f"A search holds out two pictures, so it needs at least {_FEWEST_PICTURES}. {advice}")
    if not choose_held_out(data, held_out_share(data, settings)):
        raise ValueError(f"A search has nothing to hold out, since all the pictures are near-duplicates. {advice}")


def check_candidates_fit(model: TrainableModel) -> None:
    """So that a list with a wrong layer's name stops the run before any trial."""
    for candidate in filter(reshapes_adapter, candidates_of(model.settings)):
        if not chosen_parts(model.context, model.settings.overridden(candidate.overrides)):
            raise ValueError(f"With {candidate} from Search Settings, no layer is left to train.")


def check_trials_can_start(settings: TrainSettings, first_step: int) -> None:
    """For a new run, or a branch that does not take over its parent's search."""
    if settings.search is None:
        return
    candidates = candidates_of(settings)
    if first_step and any(map(reshapes_adapter, candidates)):
        raise ValueError(
            "Search Settings list other adapters, which would start from nothing. Clear those lists, or `branch_from`."
        )
    count = len(candidates)
    needed = fewest_steps(count, settings.search.budget)
    if settings.steps - first_step < needed:
        what = "This search" if count == 1 else f"A search among {count} candidates"
        length = "epochs" if settings.optimizer.epochs else "steps"
        raise ValueError(
            f"{what} needs {needed:,} steps, and the run has {settings.steps - first_step:,}. Raise `{length}`, or "
            "`budget` in Search Settings."
        )


def search_note(data: Data, held_out: Sequence[int], settings: TrainSettings) -> str:
    """What the search will do. `held_out` has the examples that were given for training."""
    assert settings.search
    pictures = len({example.name for example in scored_examples(data, settings.steps)})
    source = "that it holds out" if held_out else "of the validation data"
    counted = "one picture" if pictures == 1 else f"{pictures} pictures"
    sentences = [f"The search compares its trials on {counted} {source}."]
    listed = [f"`{key.rpartition('.')[2]}`" for key in read_lists(settings.search)]
    if listed:
        sentences.append(f"Its lists take the place of {', '.join(listed)}.")
    return " ".join(sentences)


def _picture_count(data: Data) -> int:
    return len({example.name for example in data.with_role("train")})


def _most_scored(steps: int) -> int:
    return min(max(steps // _STEPS_PER_SCORED_SAMPLE, _FEWEST_SCORED), _MOST_SCORED)
