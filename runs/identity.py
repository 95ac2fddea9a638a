"""What makes a run the same run: the model, the data, and the settings that change what is learnt.

An identity is stored with the run, so its keys and the making of its values are part of the stored format. Settings
go in under the names of their widgets.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from ..adapters.settings import AdapterSettings
from ..dataset.data import Data, Example
from ..storage import digest
from ..training.settings import TextSettings, TrainSettings

type Identity = dict[str, object]  # flat, with keys such as `optimizer.ema`

# Settings that release 0.1.0 did not have, each with the value that does what that release did. A new setting that
# changes what is learnt needs a row here, or older runs would not continue.
ADDED_SETTINGS: Identity = {"adapter.conv_alpha": 0, "loss.distilled_cfg": 0}

# The key of the revision of the families' defaults. A run keeps its own, so that never sets two runs apart.
REVISION = "family_defaults"

_EXPLANATIONS = {
    "model": "the model or a patch on it changed",
    "clip": "the text encoder or a patch on it changed",
    "data": "the VAE, the text encoder, the pictures, their captions or their preparation changed",
    "negative": "the `negative` of Dataset From Latents changed",
    "adapter.continue_from": "it continues from another file",
    "adapter.helper": "the helper LoRA changed",
}


@dataclass(frozen=True)
class Sources:
    """What a run is made from besides its data and Train LoRA's settings. Models and files stand as digests."""

    model: str
    adapter_files: Mapping[str, str]  # by the widget that names each
    clip: str | None  # these two only if the text encoder trains
    text_settings: TextSettings | None


def identify(data: Data, settings: TrainSettings, sources: Sources) -> Identity:
    identity: Identity = {
        "data": digest(repr([_content(example) for example in data.examples])),
        "examples": len(data.examples),
        "negative": _negatives(data),
    }
    if sources.text_settings and sources.text_settings.token:
        triggers = {example.options.trigger.strip() for example in data.with_role("train") if example.options}
        identity["trigger"] = sorted(triggers)
    identity |= _flattened(_settings_that_change_learning(settings))
    identity["model"] = sources.model
    identity |= _flattened(sources.adapter_files, "adapter.")  # in place of their names
    if sources.text_settings:
        identity["clip"] = sources.clip
        identity |= _flattened(sources.text_settings.model_dump(), "text.")
    return identity


def differences(old: Identity, new: Identity) -> list[str]:
    """In words. With none, they are the same run."""
    if ("clip" in old) != ("clip" in new):
        return ["Text Settings were connected or removed"]
    old = ADDED_SETTINGS | old
    changed = [key for key in new if key != REVISION and old.get(key) != new[key]]
    return [_EXPLANATIONS.get(key, f"{key} was {old.get(key)!r} and is {new[key]!r}") for key in changed]


def _settings_that_change_learning(settings: TrainSettings) -> dict[str, object]:
    values = settings.model_dump(
        mode="json", exclude={"name", "steps", "save_every", "keep_checkpoints", "branch_from", "performance"}
    )
    for name in AdapterSettings.SAVING:
        del values["adapter"][name]
    del values["optimizer"]["epochs"]  # another way to give `steps`
    return values


def _content(example: Example) -> tuple[object, ...]:
    """Only tuples, lists, strings and numbers, since its `repr` is what counts."""
    keys = [[variant.visual.key, *(text.key for text in variant.all_texts)] for variant in example.variants]
    direction = None
    if example.direction:
        towards, away, distance = example.direction
        direction = towards.key, away.key, distance
    return example.role, example.repeats, example.caption_dropout, tuple(example.bucket), keys, direction


def _negatives(data: Data) -> str | None:
    """Of latents from other nodes. For other examples it is the empty prompt's, which changes only with the rest."""
    variants = (variant for example in data.examples if example.options is None for variant in example.variants)
    keys = [text.key for variant in variants if (text := variant.unconditional) and text.prompt is None]
    return digest(repr(keys)) if keys else None


def _flattened(values: Mapping[str, object], prefix: str = "") -> Identity:
    flat: Identity = {}
    for key, value in values.items():
        if isinstance(value, dict):
            flat |= _flattened(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = value
    return flat
