"""What the trainers' dataset keys have in common: some are widgets, and the rest go into `trainer_keys`."""

from collections.abc import Mapping

from ...dataset.options import Options
from ...dataset.sources.configs import trainer_keys
from ...dataset.sources.layout import Layout
from ...dataset.sources.ledger import Ledger
from .files import dataset_roots
from .keys import Keys
from .recipe import Outcome

NOT_AUGMENTED = "Pictures and captions are encoded before training, without this."
BOTH_IN_A_STEP = "Each step has a batch of these beside its training batch, where the trainer takes them in turn."


def carry(keys: Keys, kinds: Mapping[str, type]) -> dict[str, object]:
    """The values of those keys that the file has. The reader of that trainer's dataset files gives them meaning."""
    keys.judge(" ".join(kinds), Outcome.MAPPED, "in trainer_keys")
    return {name: keys.of_kind(name, kind) for name, kind in kinds.items() if name in keys}


def set_trainer_keys(keys: Keys, load: str, trainer: str, carried: Mapping[str, object]) -> None:
    """Raises ValueError for a value that Load Dataset would refuse."""
    recipe = keys.recipe
    text = trainer_keys.as_text(trainer, carried)
    roots = dataset_roots()
    options = Options().changed(recipe.file, trainer_keys=text)
    try:
        trainer_keys.applied(roots.resolved[0], options, Layout(), Ledger(roots))
    except ValueError as error:
        raise recipe.error(str(error).partition("trainer_keys: ")[2] or str(error)) from None
    recipe.settings[f"{load}.trainer_keys"] = text


def refuse_all(keys: Keys, neutral_values: Mapping[str, object]) -> None:
    """By the table of a dataset file's reader."""
    for name, neutral in neutral_values.items():
        keys.refuse(name, NOT_AUGMENTED, neutral or 0)
