"""What makes a run the same run: the model, the data, and the settings that change what is learnt."""

from typing import Any

from ..dataset.data import Data
from ..dataset.storage import digest
from .settings import TrainSettings

Identity = dict[str, Any]


def _flat(values: dict[str, Any], prefix: str = "") -> Identity:
    flat: Identity = {}
    for key, value in values.items():
        flat |= _flat(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat


def identify(model: str, data: Data, settings: TrainSettings, files: dict[str, str]) -> Identity:
    """`files` has a digest in place of each file that the settings name."""
    examples = [
        (e.role, e.repeats, e.caption_dropout, e.bucket, [[part and part.key for part in v.parts] for v in e.variants])
        for e in data.examples
    ]
    return {
        "model": model,
        "data": digest(repr(examples)),
        "examples": len(examples),
        **_flat(settings.learning()),
        **_flat(files, "adapter."),
    }


def differences(old: Identity, new: Identity) -> list[str]:
    """A setting that an earlier release did not have counts as its default."""
    old = _flat(TrainSettings().learning()) | old
    words = {
        "model": "the model or a patch on it changed",
        "data": "the pictures, their captions or their preparation changed",
        "adapter.continue_from": "it continues from another file",
        "adapter.helper": "the helper LoRA changed",
    }
    changed = (key for key in new if old.get(key) != new[key])
    return [words.get(key, f"{key} was {old.get(key)!r} and is {new[key]!r}") for key in changed]
