"""What makes a run the same run: all that changes its weights, and nothing else.

So names, places, unused settings and the dtype that ComfyUI chose do not count. An identity is stored with the run, so
its keys and the making of its values are part of the stored format. Settings go in under the names of their widgets.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

from ..adapters.settings import AdapterSettings
from ..dataset.data import Data, Example
from ..dataset.pairs import opposites
from ..host.signatures import are_same
from ..storage import digest
from ..training.optimizers import format_arguments, parse_arguments
from ..training.settings import TextSettings, TrainSettings
from ..training.unused import unused_settings

type Identity = dict[str, object]  # flat, with keys such as `optimizer.ema`

# Settings that release 0.1.0 did not have, each with the value that does what that release did. A new setting that
# changes what is learnt needs a row here, or a change to it would go unnoticed in an older run.
ADDED_SETTINGS: Identity = {
    "adapter.conv_alpha": 0,
    "adapter.conv_1x1_as_linear": False,
    "adapter.split_qkv": False,
    "adapter.train_norms": False,
    "adapter.lycoris_init": False,
    "adapter.decompose_both": False,
    "adapter.tucker": False,
    "adapter.rank_dropout": 0,
    "adapter.module_dropout": 0,
    "optimizer.arguments": "",
    "optimizer.max_weight_norm": 0,
    "optimizer.power": 1,
    "optimizer.annealing_steps": 1000,
    "optimizer.min_lr_ratio": 0,
    "optimizer.joint_estimate": False,
    "optimizer.ema_warmup": True,
    "optimizer.warmup_share": 0,
    "loss.bypass_guidance": False,
    "loss.distilled_cfg": 0,
    "loss.adaptive_noise_scale": 0,
    "loss.multires_noise_iterations": 0,
    "loss.multires_noise_discount": 0.3,
    "loss.debiased_estimation": False,
    "loss.squeeze_levels": False,
    "search": False,
}
_WHEN_ABSENT = ADDED_SETTINGS | {"parent": None, "negative": None}

# The key of the revision of the families' defaults. A run keeps its own, so that never sets two runs apart.
REVISION = "family_defaults"

_ENCODER = "encoder."  # starts the key of each network that made the data
_ZERO_IS_THE_RANK = ("adapter.alpha", "adapter.block_size", "text.rank")

_EXPLANATIONS = {
    "model": "the model or a patch on it changed",
    "clip": "the text encoder or a patch on it changed",
    "data": "the pictures, their captions or their preparation changed",
    "negative": "the `negative` of Dataset From Latents changed",
    "parent": "`branch_from` changed",
    "text": "Text Settings were connected or removed",
    "search": "Search Settings were connected or removed",
    "adapter.continue_from": "it continues from another file",
    "adapter.helper": "the helper LoRA changed",
    "encoder.vae": "the VAE changed",
    "encoder.clip": "the text encoder or a patch on it changed",
    "encoder.audio_vae": "the audio VAE changed",
    "encoder.clip_vision": "the CLIP vision model changed",
    "encoder.model": "the model that drew the class images changed",
    "encoder.slider": "the slider's prompts changed",
}


@dataclass(frozen=True)
class Sources:
    """What a run is made from besides its data and Train LoRA's settings. Models stand as their signatures."""

    model: str
    adapter_files: Mapping[str, str]  # digests, by the widget that names each
    clip: str | None  # these two only if the text encoder trains
    text_settings: TextSettings | None


def identify(data: Data, settings: TrainSettings, sources: Sources, parent: str | None = None) -> Identity:
    """`data` has nothing held out yet. `parent` names the checkpoint that a branch starts from."""
    identity: Identity = {
        "data": digest(repr(sorted(sample_keys(data, settings)))),
        "examples": len(data.examples),
        "negative": _negatives(data),
        "parent": parent,
        "model": sources.model,
        **_encoders(data),
        **flat_settings(settings, sources.text_settings),
        **_flattened(sources.adapter_files, "adapter."),  # in place of their names
    }
    if sources.text_settings:
        identity["clip"] = sources.clip
        if sources.text_settings.token:
            identity["trigger"] = triggers_of(data)
    for key in unused_with_data(data):
        del identity[key]
    return identity


def changed_keys(old: Identity, new: Identity) -> list[str]:
    """With none, they are the same run. The key `text` says that only one of them trains the text encoder."""
    old = _WHEN_ABSENT | old
    new = _WHEN_ABSENT | new
    # A key that only one of them has, or uses, comes with a change in another.
    ignored = {REVISION, *unused_settings(old), *unused_settings(new)}
    changed = [key for key in new if key in old and key not in ignored and not _is_same(key, old, new)]
    return ["text", *changed] if ("clip" in old) != ("clip" in new) else changed


def differences(old: Identity, new: Identity) -> list[str]:
    """`changed_keys` in words."""
    return list(dict.fromkeys(_in_words(key, _WHEN_ABSENT | old, _WHEN_ABSENT | new) for key in changed_keys(old, new)))


def sample_keys(data: Data, settings: TrainSettings) -> list[str]:
    """For each example, a digest of all that it teaches."""
    partners = opposites(data)
    describe = partial(_content, uses_class_text=settings.loss.preservation_weight > 0, by_source=bool(_encoders(data)))
    keys = []
    for example in data.examples:
        partner = partners.get(id(example))
        content = describe(example), partner and describe(partner)
        keys.append(digest(repr(content)))
    return keys


def flat_settings(settings: TrainSettings, text: TextSettings | None) -> Identity:
    """Those that may change what is learnt."""
    no_part = {"name", "steps", "save_every", "save_every_epochs", "keep_checkpoints", "branch_from", "performance"}
    values = settings.model_dump(mode="json", exclude=no_part)
    for name in AdapterSettings.SAVING:
        del values["adapter"][name]
    del values["optimizer"]["epochs"]  # another way to give `steps`
    values["optimizer"]["arguments"] = format_arguments(parse_arguments(settings.optimizer.arguments))
    if text:
        values["text"] = text.model_dump()
    return _flattened(values) | {"search": settings.search is not None}


def unused_with_data(data: Data) -> dict[str, str]:
    """The reason for each setting that has nothing to act on."""
    reasons = {}
    if not data.with_role("regularisation"):
        reasons["loss.regularisation_weight"] = "no dataset has the role `regularisation`"
    if not any(map(_may_have_mask, data.examples)):
        reasons |= dict.fromkeys(["loss.outside_mask", "loss.preserve_outside_mask"], "no picture has a mask")
    return reasons


def triggers_of(data: Data) -> list[str]:
    return sorted({example.options.trigger.strip() for example in data.with_role("train") if example.options})


def _may_have_mask(example: Example) -> bool:
    if example.cut:
        return bool(example.cut.mask_digest or example.cut.item.options.alpha_mask)
    return not example.source and "mask" in example.variants[0].visual.load()


def _is_same(key: str, old: Identity, new: Identity) -> bool:
    if old[key] == new[key]:
        return True
    if key in ("model", "clip") or key.startswith(_ENCODER):
        return are_same(str(old[key]), str(new[key]))
    return key in _ZERO_IS_THE_RANK and old["rank"] == new["rank"] and {old[key], new[key]} == {0, new["rank"]}


def _in_words(key: str, old: Identity, new: Identity) -> str:
    return _EXPLANATIONS.get(key) or f"{key} was {old[key]!r} and is {new[key]!r}"


def _content(example: Example, uses_class_text: bool, by_source: bool) -> tuple[object, ...]:
    """Only tuples, lists, strings and numbers, since its `repr` is what counts.

    With `by_source`, it is known by what it was encoded from. Otherwise its keys count, which hold the exact encoders.
    """
    source: object = example.source
    if not (by_source and source):
        source = [[variant.visual.key, *(text.key for text in variant.all_texts)] for variant in example.variants]
    class_caption = None
    if uses_class_text and example.options:
        class_caption = example.options.trigger, example.options.class_words
    direction = None
    if example.direction:
        towards, away, distance = example.direction
        direction = [text.prompt if by_source else text.key for text in (towards, away)], distance
    return (
        example.role,
        example.repeats,
        example.caption_dropout,
        tuple(example.bucket),
        source,
        class_caption,
        direction,
    )


def _encoders(data: Data) -> Identity:
    """Empty if chained datasets have different encoders of one kind, since it then matters which made what."""
    encoders: Identity = {_ENCODER + name: signature for name, signature in data.signatures}
    return encoders if len(encoders) == len(data.signatures) else {}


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
