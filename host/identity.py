"""Names for what a MODEL, CLIP or VAE holds, by which caches and runs tell them apart."""

import weakref
from contextlib import closing
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from ..dataset.cache import Cache, key_of
from ..dataset.stamps import stamp
from ..runtime.tree import map_leaves
from ..storage import digest
from . import folders
from .progress import progress_bar
from .weights import is_gguf, loaded_weights

_SAMPLED_BYTES = 4096  # of each tensor
_weight_digests: weakref.WeakKeyDictionary[nn.Module, str] = weakref.WeakKeyDictionary()


def fingerprint(patcher: Any) -> str:
    """Tells models apart without reading gigabytes: any fine-tune or merge changes the start of some tensor."""
    weights = {key: value for key, value in loaded_weights(patcher).items() if not key.startswith("model_sampling.")}
    sampling = patcher.object_patches.get("model_sampling") or getattr(patcher.model, "model_sampling", None)
    # Rounded, because a schedule's last bits differ between machines.
    schedule = sampling and ([kind.__name__ for kind in type(sampling).__mro__], f"{sampling.sigmas.mean():.4g}")
    return digest(weights, patcher.patches, schedule, most=_SAMPLED_BYTES)


def encoder_identity(patcher: Any) -> str:
    """Every weight as it was loaded, and every patch on top."""
    if patcher.model not in _weight_digests:
        _weight_digests[patcher.model] = _remembered_digest(patcher)
    return digest(_weight_digests[patcher.model], patcher.patches, patcher.object_patches)


def clip_identity(clip: Any) -> str:
    """One set of weights can serve several models, each with its own template and layer."""
    return digest(
        encoder_identity(clip.patcher),
        [type(clip.tokenizer), *(type(part) for part in vars(clip.tokenizer).values())],
        clip.layer_idx,
        clip.tokenizer_options,
        [part.options_default for part in clip.cond_stage_model.modules() if hasattr(part, "options_default")],
    )


def _remembered_digest(patcher: Any) -> str:
    """A text encoder is gigabytes, so it is read whole only once for as long as its files are unchanged."""
    kind, weights = type(patcher.model), loaded_weights(patcher)
    if not (files := _source_files(patcher, weights)):
        return _whole_digest(kind, weights)
    # The sample tells apart what a loader makes of one file, such as its dtype.
    key = key_of(digest(kind, weights, most=_SAMPLED_BYTES), [stamp(file) for file in files])
    with closing(Cache(folders.cache(), "weights")) as cache:
        if not cache.find(key):
            cache.store(key, _whole_digest(kind, weights))
        return cache[key].load()


def _source_files(patcher: Any, weights: dict[str, Tensor]) -> list[Path]:
    """The files that the weights may have come from."""
    names: list[str] = []
    if patcher.cached_patcher_init:  # the loader and its arguments, of which the first is the file or files
        map_leaves(patcher.cached_patcher_init[1][:1], str, names.append)
    elif any(map(is_gguf, weights.values())):  # ComfyUI-GGUF does not say which it read
        return folders.every_file("text_encoders")
    return [Path(name) for name in names if Path(name).is_file()]


def _whole_digest(kind: type, weights: dict[str, Tensor]) -> str:
    bar, total = progress_bar(), sum(tensor.nbytes for tensor in weights.values())
    return digest(kind, weights, progress=lambda done: bar(min(done, total), total))
