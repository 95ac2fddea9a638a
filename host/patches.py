"""Sorts the patches that earlier nodes have put on a MODEL: trained through, left out, or refused.

Weights, the noise schedule and plain options say what the model is, and stay. Code that a node has attached to the
model says how to sample from it, as guidance, caches and fast attention do. An adapter that was trained through
such code would learn to undo it, so the code is left out.
"""

import re
from collections.abc import Iterator

import torch
from torch import Tensor, nn

from .protocols import ModelPatcher

# An option that is made only of these is data. Anything else counts as code.
_DATA_TYPES = (str, int, float, Tensor, torch.dtype, torch.device, type(None))


def without_sampling_patches(patcher: ModelPatcher) -> tuple[ModelPatcher, list[str]]:
    """A clone of the patcher to train on, and the names of the patches that were left out of the clone."""
    _refuse_nunchaku(patcher.model)
    _refuse_essential_code(patcher)
    clone = patcher.clone()
    removed: list[object] = []

    for path, replacement in patcher.object_patches.items():
        if _is_code_patch(replacement):
            removed.append(clone.object_patches.pop(path))

    transformer_options = clone.model_options["transformer_options"]
    for key, option in list(transformer_options.items()):
        if list(_code_in(option)):
            removed.append(transformer_options.pop(key))

    removed.append(clone.model_options.pop("model_function_wrapper", None))
    removed.append(clone.wrappers)
    clone.wrappers = {}

    names = [_origin(code) for code in _code_in(removed)]
    return clone, list(dict.fromkeys(names))


def _refuse_nunchaku(model: nn.Module) -> None:
    if any(type(module).__name__.startswith("Nunchaku") for module in model.modules()):
        raise ValueError(
            "This is a Nunchaku (SVDQuant) model, whose kernels have no backward pass. Train on the same model's "
            "fp8, GGUF or bf16 file."
        )


def _refuse_essential_code(patcher: ModelPatcher) -> None:
    """Refuse code that can be neither trained through nor left out, because the model would be another without it."""
    wrappers = [_origin(code) for code in _code_in(patcher.model_options.get("model_function_wrapper"))]
    found = {
        "a LoRA in bypass mode, or another injection": list(patcher.injections),
        "a weight wrapper": list(patcher.weight_wrapper_patches)[:3],
        # Unless it is a cache, such a function may give the model inputs that it cannot do without.
        "a function that wraps the model": [name for name in wrappers if "cache" not in name.lower()],
        "a patch that runs another model": [type(other.model).__name__ for other in patcher.model_patches_models()],
    }
    for description, names in found.items():
        if names:
            listed = ", ".join(map(str, names))
            raise ValueError(
                f"The MODEL carries {description} ({listed}), which Graft cannot train through. "
                "Connect the MODEL from before the node that added it. LoRAs from Load LoRA are fine."
            )


def _is_code_patch(replacement: object) -> bool:
    """A module in place of another is part of the model, unless it is `torch.compile`'s wrapper of the original."""
    if isinstance(replacement, nn.Module):
        return hasattr(replacement, "_orig_mod")
    return callable(replacement)


def _code_in(option: object) -> Iterator[object]:
    """The functions and objects in an option, however deep in dicts and lists."""
    if isinstance(option, dict):
        option = list(option.values())
    if isinstance(option, list | tuple):
        for item in option:
            yield from _code_in(item)
    elif not isinstance(option, _DATA_TYPES):
        yield option


def _origin(code: object) -> str:
    """The class of the node or patch that some code came from, with its pack's folder: "TeaCache (Pack-1.2)"."""
    code = getattr(code, "func", code)  # unwraps a `functools.partial`
    qualified_name = getattr(code, "__qualname__", type(code).__qualname__)
    owner = qualified_name.partition(".")[0]

    # ComfyUI names a pack's module by its path, with `_x_` for each dot.
    module = getattr(code, "__module__", None) or ""
    match = re.search(r"custom_nodes[\\/]([^\\/.]+)", module)
    if not match:
        return owner
    pack = match[1].replace("_x_", ".")
    return f"{owner} ({pack})"
