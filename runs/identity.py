"""What makes a run the same run: the model, the data, and the settings that change what is learnt."""

from typing import Any

from ..dataset.data import Data, Example
from ..storage import digest
from ..training.settings import TrainSettings

type Identity = dict[str, Any]


def _flat(values: dict[str, Any], prefix: str = "") -> Identity:
    flat: Identity = {}
    for key, value in values.items():
        flat |= _flat(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat


def _content(example: Example) -> Any:
    keys = [[variant.visual.key, *(text.key for text in variant.all_texts)] for variant in example.variants]
    direction = example.direction and (example.direction[0].key, example.direction[1].key, example.direction[2])
    return example.role, example.repeats, example.caption_dropout, example.bucket, keys, direction


def identify(data: Data, settings: TrainSettings, sources: dict[str, Any]) -> Identity:
    """`sources` has the digests of the models and files, and the text settings."""
    content: Identity = {
        "data": digest(repr([_content(example) for example in data.examples])),
        "examples": len(data.examples),
    }
    if sources.get("text", {}).get("token"):
        content["trigger"] = sorted({e.options.trigger.strip() for e in data.with_role("train") if e.options})
    return content | _flat(settings.learning()) | _flat(sources)


def differences(old: Identity, new: Identity) -> list[str]:
    """A setting that an earlier release did not have counts as its default."""
    old = _flat(TrainSettings().learning()) | old
    words = {
        "model": "the model or a patch on it changed",
        "clip": "the text encoder or a patch on it changed",
        "data": "the VAE, the text encoder, the pictures, their captions or their preparation changed",
        "adapter.continue_from": "it continues from another file",
        "adapter.helper": "the helper LoRA changed",
    }
    if ("clip" in old) != ("clip" in new):
        return ["Text Settings were connected or removed"]
    changed = (key for key in new if old.get(key) != new[key])
    return [words.get(key, f"{key} was {old.get(key)!r} and is {new[key]!r}") for key in changed]
