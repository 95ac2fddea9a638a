"""A run's settings in words, and those in which several runs differ."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from string import ascii_uppercase

from ...adapters.settings import NO_FILE
from ...training.settings import SearchSettings, TextSettings, TrainSettings
from ..identity import REVISION, changed_keys
from .facts import Facts

_DIGEST = re.compile(r"[0-9a-f]{32,}")

# By the prefix of a setting's key, in the order in which they are shown.
_GROUPS = {
    "": "Training",
    "adapter": "Adapter",
    "optimizer": "Optimiser",
    "loss": "Loss",
    "text": "Text encoder",
    "search": "Search",
}

# Any other setting is labelled with its widget's name.
_LABELS = {
    "examples": "Samples",
    "parent": "Branch of",
    "validation_share": "Held out for validation",
    "adapter.include": "Layers",
    "adapter.exclude": "Layers left out",
    "adapter.ranks": "Other ranks",
    "adapter.conv_rank": "Convolution rank",
    "adapter.conv_alpha": "Convolution alpha",
    "adapter.conv_1x1_as_linear": "1x1 convolutions as linear layers",
    "adapter.split_qkv": "Separate q, k and v",
    "adapter.lycoris_init": "LyCORIS's start",
    "adapter.tucker": "Tucker decomposition",
    "adapter.continue_from": "Continues from",
    "adapter.helper": "Helper LoRA",
    "optimizer.optimizer": "Optimiser",
    "optimizer.warmup_steps": "Warm-up steps",
    "optimizer.warmup_share": "Warm-up's share of the run",
    "optimizer.accumulation": "Gradient accumulation",
    "optimizer.clip_norm": "Gradient clipping",
    "optimizer.lora_plus": "LoRA+ ratio",
    "optimizer.ema": "EMA decay",
    "optimizer.ema_warmup": "EMA warm-up",
    "optimizer.arguments": "Optimiser's arguments",
    "optimizer.power": "Polynomial's power",
    "optimizer.min_lr_ratio": "Lowest share of the rate",
    "optimizer.joint_estimate": "One rate with the text adapter",
    "loss.squeeze_levels": "Noise levels squeezed",
    "loss.distribution": "Noise levels",
    "loss.lowest": "Lowest noise level",
    "loss.highest": "Highest noise level",
    "loss.min_snr_gamma": "Min-SNR gamma",
    "loss.distilled_cfg": "Distilled CFG",
    "search.ranks": "Ranks compared",
    "search.algorithms": "Algorithms compared",
    "search.others": "Others compared",
    "text.adapter": "Text adapter",
    "text.rank": "Text adapter's rank",
    "text.adapter_learning_rate": "Text adapter's learning rate",
    "text.adapter_until": "Text adapter trains for",
    "text.token": "New token",
    "text.token_start": "Token starts from",
    "text.token_learning_rate": "Token's learning rate",
    "text.token_until": "Token trains for",
}

# What the number that stands for "none" or "automatic" means.
_SPECIAL_VALUES: dict[str, tuple[float, str]] = {
    "validation_share": (0, "none"),
    "adapter.alpha": (0, "equal to the rank"),
    "adapter.block_size": (0, "equal to the rank"),
    "adapter.conv_rank": (0, "none"),
    "adapter.conv_alpha": (0, "as the other layers"),
    "adapter.factor": (0, "balanced"),
    "adapter.constraint": (0, "none"),
    "optimizer.clip_norm": (0, "off"),
    "optimizer.ema": (0, "off"),
    "optimizer.max_weight_norm": (0, "off"),
    "loss.multires_noise_iterations": (0, "off"),
    "loss.shift": (0, "automatic"),
    "loss.spread": (0, "automatic"),
    "loss.guidance": (-1, "automatic"),
    "loss.distilled_cfg": (0, "automatic"),
    "loss.min_snr_gamma": (0, "off"),
    "text.rank": (0, "as the model's adapter"),
    "text.adapter_learning_rate": (0, "automatic"),
    "text.token_learning_rate": (0, "automatic"),
}
_SHARES = {"validation_share", "text.adapter_until", "text.token_until", "search.budget"}
_FILES = {"adapter.continue_from", "adapter.helper"}
_PRIVATE = {"text.token_start"}  # it says what the pictures show

# Shown even at their defaults.
_ALWAYS_SHOWN = {
    *("examples", "batch_size", "seed", "adapter.layers", "adapter.alpha", "loss.loss", "loss.distribution"),
    *(f"optimizer.{name}" for name in ("optimizer", "schedule", "ema")),
    *(f"text.{name}" for name in ("adapter", "token")),
}

# These stand for their content, so runs can only be said to share them or not.
_FINGERPRINTS = {
    "model": "Model weights",
    "clip": "Text encoder weights",
    "data": "Pictures and captions",
    "negative": "Negative conditioning",
    "adapter.continue_from": "Continued file",
    "adapter.helper": "Helper file",
    "encoder.vae": "VAE",
    "encoder.clip": "Text encoder of the captions",
    "encoder.audio_vae": "Audio VAE",
    "encoder.clip_vision": "CLIP vision model",
    "encoder.model": "Model of the class images",
    "encoder.slider": "Slider's prompts",
}
_HIDDEN = {REVISION, "algorithm", "rank", "trigger"}  # `_really_used` says the last three better
_ABSENT = {"triggers": "none", "gpus": "1", "parent": "none", "text.adapter": "off", "text.token": "off"}


@dataclass(frozen=True)
class Setting:
    """`Setting` in web/views/types.ts."""

    group: str
    label: str
    value: str


@dataclass(frozen=True)
class Difference:
    """`Difference` in web/views/types.ts."""

    label: str
    values: list[str]  # one for each run


def settings_in_words(facts: Facts, private: bool) -> list[Setting]:
    """The main settings, and all others that act and are not at their defaults. `private` leaves out names."""
    if private:
        facts = replace(facts, model_file=None, adapter_files={})
    defaults = dict(_defaults())
    shown = _really_used(facts)
    for key, setting in _as_set(facts).items():
        is_notable = key in _ALWAYS_SHOWN or facts.identity[key] != defaults.get(key)
        if is_notable and not (private and key in _PRIVATE):
            shown.setdefault(key, setting)
    order = list(_GROUPS.values())
    return sorted(shown.values(), key=lambda setting: order.index(setting.group))


def differences(runs: Sequence[Facts]) -> list[Difference]:
    changed = {key for a, b in combinations(runs, 2) for key in changed_keys(a.identity, b.identity)}
    all_words = [_in_words(facts) for facts in runs]
    labels = {key: setting.label for words in all_words for key, setting in words.items()}

    found = []
    for key, label in labels.items():
        values = [words[key].value if key in words else _ABSENT.get(key, "not used") for words in all_words]
        # Where only some of the runs use a setting, another difference explains that.
        counts = key in changed or key in _ABSENT or all(key in words for words in all_words)
        if counts and len(set(values)) > 1:
            found.append(Difference(label, values))
    return found + _different_fingerprints(runs, changed)


def _different_fingerprints(runs: Sequence[Facts], changed: set[str]) -> list[Difference]:
    if len({facts.reading for facts in runs}) > 1:
        return [Difference("Model weights and data", ["not comparable between releases"] * len(runs))]
    found = []
    for key, label in _FINGERPRINTS.items():
        versions = _versions(key, runs) if key in changed else []
        if len(set(versions) - {"none"}) > 1 or (versions and key not in _FILES):
            found.append(Difference(label, versions))
    return found


def _versions(key: str, runs: Sequence[Facts]) -> list[str]:
    """Runs that share this fingerprint get the same letter."""
    distinct: list[Facts] = []
    versions = []
    for facts in runs:
        if facts.identity.get(key) in (None, NO_FILE):
            versions.append("none")
            continue
        same = [other for other in distinct if key not in changed_keys(other.identity, facts.identity)]
        if not same:
            distinct.append(facts)
        versions.append(f"version {ascii_uppercase[distinct.index(same[0] if same else facts)]}")
    return versions


def _in_words(facts: Facts) -> dict[str, Setting]:
    really_used = _really_used(facts)
    return really_used | {key: setting for key, setting in _as_set(facts).items() if key not in really_used}


def _really_used(facts: Facts) -> dict[str, Setting]:
    """What the widgets do not say, or say wrongly."""
    continues = facts.identity.get("adapter.continue_from", NO_FILE) != NO_FILE
    rows = [
        ("model", "", "Model", facts.model),
        ("model_file", "", "Model file", facts.model_file),
        ("triggers", "", "Trigger", ", ".join(facts.triggers)),
        ("resolution", "", "Resolution", facts.resolution and facts.resolution.replace("x", " by ")),
        ("steps", "", "Steps", f"{facts.steps:,}"),
        ("gpus", "", "GPUs", str(facts.gpus) if facts.gpus > 1 else None),
        ("learning_rate", "optimizer", "Learning rate", _learning_rate(facts)),
    ]
    if continues:
        rows.append(("algorithm", "adapter", "Algorithm", facts.file_algorithm or "as in the continued file"))
        rows.append(("rank", "adapter", "Rank", ", ".join(map(str, facts.file_ranks))))
    else:
        rows.append(("algorithm", "adapter", "Algorithm", str(facts.identity["algorithm"])))
        rows.append(("rank", "adapter", "Rank", None if "rank" in facts.unused else str(facts.identity["rank"])))
    return {key: Setting(_GROUPS[group], label, value) for key, group, label, value in rows if value}


def _learning_rate(facts: Facts) -> str:
    if "learning_rate" in facts.unused:
        return "the optimiser's own"
    if facts.identity["learning_rate"]:
        return _value("learning_rate", facts.identity["learning_rate"])
    if facts.learning_rate is not None:
        return f"{facts.learning_rate:.3g} ({'searched' if facts.identity['search'] else 'automatic'})"
    has_checkpoint = facts.file_algorithm is not None  # which would name any other rate
    return "set by the first gradient" if has_checkpoint else "automatic"


def _as_set(facts: Facts) -> dict[str, Setting]:
    """Each widget that acts."""
    settings = {}
    for key, value in facts.identity.items():
        prefix, _, name = key.rpartition(".")
        is_fingerprint = key in _FINGERPRINTS or prefix not in _GROUPS or _DIGEST.fullmatch(str(value))
        if key in _FILES:
            value = value if value == NO_FILE else facts.adapter_files.get(key, "a file")
        elif is_fingerprint or key in facts.unused or key in _HIDDEN:
            continue
        label = _LABELS.get(key) or name.replace("_", " ").capitalize()
        settings[key] = Setting(_GROUPS[prefix], label, _value(key, value))
    return settings


def _value(key: str, value: object) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    if not isinstance(value, int | float):
        return str(value or "none")
    if key in _SPECIAL_VALUES and value == _SPECIAL_VALUES[key][0]:
        return _SPECIAL_VALUES[key][1]
    if key in _SHARES:
        return f"{100 * value:g}%"
    return f"{value:g}" if isinstance(value, float) else str(value)


def _defaults() -> Iterator[tuple[str, object]]:
    yield "search", False
    values = TrainSettings(search=SearchSettings()).model_dump() | {"text": TextSettings().model_dump()}
    for name, value in values.items():
        if isinstance(value, dict):
            yield from ((f"{name}.{key}", inner) for key, inner in value.items())
        else:
            yield name, value
