"""Digests of what a MODEL, CLIP or VAE holds, by which caches and runs tell one from another.

Users' caches and run folders are named by these. A change to any value that is given to `digest` here, or to the
order of the values, makes them encode their datasets again and keeps their unfinished runs from resuming.
"""

import weakref
from contextlib import closing
from pathlib import Path

from torch import Tensor, nn

from ..dataset.cache import Cache, key_of
from ..dataset.stamps import stamp
from ..runtime.formats.gguf import is_gguf
from ..runtime.tree import map_leaves
from ..storage import digest
from . import folders
from .progress import progress_bar
from .protocols import CLIP, VAE, ModelPatcher
from .weights import loaded_weights

_SAMPLED_BYTES = 4096  # from the start of each tensor, where a digest does not read all of it

# The digest of all the weights of each encoder in memory. Clones of a patcher share one module.
_weight_digests: weakref.WeakKeyDictionary[nn.Module, str] = weakref.WeakKeyDictionary()


def fingerprint(patcher: ModelPatcher) -> str:
    """Identify a MODEL without reading gigabytes: any fine-tune or merge changes the start of some tensor."""
    weights = {key: value for key, value in loaded_weights(patcher).items() if not key.startswith("model_sampling.")}
    return digest(weights, patcher.patches, schedule_identity(patcher), bytes_per_tensor=_SAMPLED_BYTES)


def schedule_identity(patcher: ModelPatcher) -> tuple[list[str], str] | None:
    sampling = patcher.object_patches.get("model_sampling") or getattr(patcher.model, "model_sampling", None)
    if sampling is None:
        return None
    class_names = [kind.__name__ for kind in type(sampling).__mro__]
    mean_sigma = f"{sampling.sigmas.mean():.4g}"  # rounded, because a schedule's last bits differ between machines
    return class_names, mean_sigma


def encoder_identity(patcher: ModelPatcher) -> str:
    """Identify a VAE or a text or vision encoder by every weight as it was loaded, and every patch on top."""
    if patcher.model not in _weight_digests:
        _weight_digests[patcher.model] = _cached_weights_digest(patcher)
    return digest(_weight_digests[patcher.model], patcher.patches, patcher.object_patches)


def clip_identity(clip: CLIP) -> str:
    """Identify a CLIP by more than its weights, which can serve several models with different templates and layers."""
    return digest(encoder_identity(clip.patcher), *clip_options(clip))


def clip_options(clip: CLIP) -> tuple[object, ...]:
    tokenizer_types = [type(clip.tokenizer), *(type(part) for part in vars(clip.tokenizer).values())]
    encoder_options = [
        module.options_default for module in clip.cond_stage_model.modules() if hasattr(module, "options_default")
    ]
    return tokenizer_types, clip.layer_idx, clip.tokenizer_options, encoder_options


def vae_identity(vae: VAE) -> str:
    return digest(encoder_identity(vae.patcher), vae.vae_dtype, vae.vae_output_dtype())


def source_file_name(patcher: ModelPatcher) -> str:
    """Without its folder. Empty if its loader does not say."""
    _, arguments, *_ = patcher.cached_patcher_init or (None, ())
    return Path(arguments[0]).name if arguments and isinstance(arguments[0], str) else ""


def _cached_weights_digest(patcher: ModelPatcher) -> str:
    """A text encoder is gigabytes, so its digest is kept on disk for as long as its files are unchanged."""
    model_class = type(patcher.model)
    weights = loaded_weights(patcher)
    files = _source_files(patcher, weights)
    if not files:
        return _digest_with_progress(model_class, weights)

    # A loader can make different weights of one file, such as in another dtype. A sample tells those apart.
    sample = digest(model_class, weights, bytes_per_tensor=_SAMPLED_BYTES)
    key = key_of(sample, [stamp(file) for file in files])
    with closing(Cache(folders.cache(), "weights")) as cache:
        if not cache.find(key):
            cache.store(key, _digest_with_progress(model_class, weights))
        return cache[key].load()


def _source_files(patcher: ModelPatcher, weights: dict[str, Tensor]) -> list[Path]:
    """The files that the weights may have come from."""
    if patcher.cached_patcher_init:
        loader_arguments = patcher.cached_patcher_init[1]
        names: list[str] = []
        map_leaves(loader_arguments[:1], str, names.append)  # the first argument is a path, or a list of paths
        return [Path(name) for name in names if Path(name).is_file()]
    if any(is_gguf(tensor) for tensor in weights.values()):  # ComfyUI-GGUF does not say which file it read
        return folders.every_file("text_encoders")
    return []


def _digest_with_progress(model_class: type, weights: dict[str, Tensor]) -> str:
    update_bar = progress_bar()
    total = sum(tensor.nbytes for tensor in weights.values())
    return digest(model_class, weights, progress=lambda done: update_bar(min(done, total), total))
