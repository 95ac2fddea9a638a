"""What the nodes before Train LoRA have put on a MODEL: which of it is trained through, left out or refused.

Weights, the noise schedule and plain options say what the model is, and stay. Code that a node has hung on the
model says how to sample from it, as guidance, caches and fast attention do. An adapter that was trained through
such code would learn to undo it, so it is left out.
"""

import re
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

_PLAIN = (str, int, float, Tensor, torch.dtype, torch.device, type(None))
_CURE = "Connect the MODEL from before the node that added it. LoRAs from Load LoRA are fine."


def _name(code: Any) -> str:
    """The class of the node or patch that this came from, and its pack's folder."""
    code = getattr(code, "func", code)  # of a partial
    owner = getattr(code, "__qualname__", type(code).__qualname__).partition(".")[0]
    # ComfyUI names a module by its path, with `_x_` for each dot.
    pack = re.search(r"custom_nodes[\\/]([^\\/.]+)", getattr(code, "__module__", None) or "")
    return f"{owner} ({pack[1].replace('_x_', '.')})" if pack else owner


def _code_in(option: Any) -> Iterator[Any]:
    if isinstance(option, dict | list | tuple):
        for item in option.values() if isinstance(option, dict) else option:
            yield from _code_in(item)
    elif not isinstance(option, _PLAIN):
        yield option


def _is_code(replacement: Any) -> bool:
    """A module in place of another is part of the model, unless it is a compiled copy of the source's."""
    return hasattr(replacement, "_orig_mod") if isinstance(replacement, nn.Module) else callable(replacement)


def _refuse_nunchaku(model: nn.Module) -> None:
    if any(type(module).__name__.startswith("Nunchaku") for module in model.modules()):
        raise ValueError(
            "This is a Nunchaku (SVDQuant) model, whose kernels have no backward pass. Train on the same model's "
            "fp8, GGUF or bf16 file."
        )


def _refuse_what_cannot_be_left_out(patcher: Any) -> None:
    wrappers = map(_name, _code_in(patcher.model_options.get("model_function_wrapper")))
    found = {
        "a LoRA in bypass mode, or another injection": list(patcher.injections),
        "a weight wrapper": list(patcher.weight_wrapper_patches)[:3],
        # Unless it is a cache, such a function may give the model inputs that it cannot do without.
        "a function that wraps the model": [name for name in wrappers if "cache" not in name.lower()],
        "a patch that runs another model": [type(m.model).__name__ for m in patcher.model_patches_models()],
    }
    for what, names in found.items():
        if names:
            listed = ", ".join(map(str, names))
            raise ValueError(f"The MODEL carries {what} ({listed}), which Graft cannot train through. {_CURE}")


def without_sampling_patches(patcher: Any) -> tuple[Any, list[str]]:
    """A clone of the patcher to train on, and the names of what was left out of it."""
    _refuse_nunchaku(patcher.model)
    _refuse_what_cannot_be_left_out(patcher)
    bare = patcher.clone()
    options = bare.model_options["transformer_options"]
    removed = [
        *(bare.object_patches.pop(path) for path, value in patcher.object_patches.items() if _is_code(value)),
        *(options.pop(key) for key, value in list(options.items()) if list(_code_in(value))),
        bare.model_options.pop("model_function_wrapper", None),
        bare.wrappers,
    ]
    bare.wrappers = {}
    return bare, list(dict.fromkeys(map(_name, _code_in(removed))))
