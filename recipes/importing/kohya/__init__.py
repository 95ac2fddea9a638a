"""kohya's trainers, sd-scripts and musubi-tuner, which share most arguments.

A file of kohya_ss and a LoRA's metadata are first translated into those arguments.
"""

from collections.abc import Mapping, Sequence

from ..keys import Keys
from . import gui, metadata
from .arguments import split_pairs
from .run import read_run

_TELLING_KEYS = {"network_module", "network_dim", "LoRA_type", "pretrained_model_name_or_path", "dit", "training_type"}


def is_config(document: Mapping[str, object]) -> bool:
    return any(name in _TELLING_KEYS for name, _ in _flattened(document))


def read_config(keys: Keys, document: Mapping[str, object]) -> None:
    for name, value in _flattened(document):
        keys.add(name, value)
    if not any(name.startswith("network_") or name == "LoRA_type" for name in keys.names()):
        raise keys.recipe.error("it has no network_module or network_dim, so it trains no adapter. Graft trains those.")
    if any(name.startswith("leco_") or name == "prompts_file" for name in keys.names()):
        raise keys.recipe.error("it trains a slider from prompts, which is not imported. See the Slider template.")
    for name in ("optimizer_args", "network_args", "lr_scheduler_args"):
        split_pairs(keys, name)
    if "LoRA_type" in keys or "max_resolution" in keys:
        gui.translate(keys)
    read_run(keys)


def read_metadata(keys: Keys, values: Mapping[str, object], tensors: Sequence[str]) -> None:
    metadata.translate(keys, values, tensors)
    read_run(keys)


def _flattened(document: Mapping[str, object]) -> list[tuple[str, object]]:
    """As in the trainers, a section's name means nothing."""
    sections = [value if isinstance(value, dict) else {name: value} for name, value in document.items()]
    return [(str(name), value) for section in sections for name, value in section.items()]
