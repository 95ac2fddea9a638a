"""Gives a model the adapters of other settings in the middle of a run, as a search's trials need."""

from collections.abc import Set

from .model import TrainableModel, add_adapters, chosen_parts
from .settings import TrainSettings


def unreached_layers(model: TrainableModel) -> set[str]:
    """Those that the trial step has taken the adapters from, since the loss does not depend on them."""
    if model.context.continued_file:
        return set()
    kept = {part.path for part in model.network.adapters}
    return {part.path for part in chosen_parts(model.context, model.settings)} - kept


def change_settings(model: TrainableModel, settings: TrainSettings, unreached: Set[str]) -> None:
    """If they shape the diffusion model's adapters otherwise, it gets new ones. The text encoder keeps its own."""
    old = model.settings
    model.settings = settings
    if (old.algorithm, old.rank, old.adapter) == (settings.algorithm, settings.rank, settings.adapter):
        return
    adapters = model.network.adapters
    for part in list(adapters):
        adapters.remove(part)
    add_adapters(model.context, settings)
    model.network.executor.output_table.trust_again()
    for part in list(adapters):
        if part.path in unreached:
            adapters.remove(part)
