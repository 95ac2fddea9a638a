"""A private view of a MODEL: a module tree of our own, on the memory of the user's weights."""

import copy
import re
from types import MethodType
from typing import Any

import comfy.model_management as management
import comfy.utils
import torch
from torch import Tensor, nn

from ..dataset.storage import digest
from ..offload.tree import map_leaves

# What ComfyUI's patchers leave on a module, all of it about the source's place in memory.
_PATCHER_STATE = re.compile(r"_v(_.*)?|_prefetch|_pin.*|dynamic_(vbars|pins|patchers)|.*_lowvram_function")


def alias(tensor: Tensor) -> Tensor:
    """A normal tensor on the same memory. Nodes make inference tensors, which autograd cannot save."""
    if hasattr(tensor, "__tensor_flatten__"):
        names, layout = tensor.__tensor_flatten__()
        inner = {name: alias(getattr(tensor, name)) for name in names}
        return tensor.__tensor_unflatten__(inner, layout, None, None)  # type: ignore[attr-defined]
    memory = tensor.untyped_storage()
    plain = torch.empty(0, dtype=tensor.dtype, device=tensor.device)
    plain.set_(memory, tensor.storage_offset(), Tensor.size(tensor), tensor.stride())
    return plain if type(tensor) in (Tensor, nn.Parameter) else like(tensor, plain)


def usable(tensor: Tensor) -> Tensor:
    return alias(tensor) if tensor.is_inference() else tensor


def like(template: Tensor, data: Tensor) -> Tensor:
    """`data` as the same tensor subclass as `template`, such as GGUF's, with its attributes."""
    result = data.as_subclass(type(template))
    vars(result).update(vars(template))
    return result


class _Copier:
    def __init__(self) -> None:
        self._copies: dict[int, Any] = {}

    def __call__(self, value: Any) -> Any:
        return map_leaves(value, (nn.Module, Tensor, MethodType), self._copy)

    def _copy(self, source: Any) -> Any:
        if isinstance(source, Tensor):
            return alias(source)
        if isinstance(source, MethodType):
            return MethodType(source.__func__, self(source.__self__))
        if id(source) not in self._copies:
            module = self._copies[id(source)] = object.__new__(type(source))
            vars(module).update(self({k: v for k, v in vars(source).items() if not _PATCHER_STATE.fullmatch(k)}))
            module.training = False
            if hasattr(module, "weight_function"):
                module.weight_function, module.bias_function = [], []
                module.comfy_cast_weights = True
        return self._copies[id(source)]


def _refuse_what_cannot_train(patcher: Any) -> None:
    found = {
        "a LoRA in bypass mode, or another injection": list(patcher.injections),
        "a weight wrapper": list(patcher.weight_wrapper_patches)[:3],
        "a function that wraps the model": [key for key in patcher.model_options if key == "model_function_wrapper"],
        "a patch that runs another model": [type(m.model).__name__ for m in patcher.model_patches_models()],
    }
    for what, names in found.items():
        if names:
            raise ValueError(
                f"The MODEL carries {what} ({', '.join(map(str, names))}), which Graft cannot train through. "
                "Connect the MODEL from before the node that added it. LoRAs from Load LoRA are fine."
            )


def private_view(patcher: Any) -> Any:
    """ComfyUI's model object with the patcher's object patches, but not yet its weight patches."""
    _refuse_what_cannot_train(patcher)
    management.unload_all_models()  # puts back the weights and objects that a loaded clone has patched
    copier = _Copier()
    view = copier(patcher.model)
    view.current_patcher = None
    view.latent_format = copy.copy(getattr(view, "latent_format", None))
    for path, replacement in patcher.object_patches.items():
        if not hasattr(replacement, "_orig_mod"):  # a compiled copy would run the source's modules
            comfy.utils.set_attr(view, path, copier(replacement))
    return view


def loaded_weights(patcher: Any) -> dict[str, Tensor]:
    weights = patcher.model.state_dict()
    # For a GGUF layer, the state dict holds an empty stand-in.
    weights |= {key: p for key, p in patcher.model.named_parameters() if key in weights and weights[key].is_meta}
    # Another clone may be loaded, with its own patches in the weights and the originals in backup.
    return weights | {key: kept.weight for key, kept in patcher.backup.items()}


def fingerprint(patcher: Any) -> str:
    """Tells models apart without reading gigabytes: any fine-tune or merge changes the start of some tensor."""
    weights = {key: value for key, value in loaded_weights(patcher).items() if not key.startswith("model_sampling.")}
    sampling = patcher.object_patches.get("model_sampling") or getattr(patcher.model, "model_sampling", None)
    # Rounded, because a schedule's last bits differ between machines.
    schedule = sampling and ([kind.__name__ for kind in type(sampling).__mro__], f"{sampling.sigmas.mean():.4g}")
    return digest(weights, patcher.patches, schedule, most=4096)


def transformer_options(patcher: Any) -> dict[str, Any]:
    """The options that a sampler would pass to the model, less those that skip work or have no gradient."""
    shortcut = re.compile("cache|compile|optimized_attention_override", re.IGNORECASE)
    options = {k: v for k, v in patcher.model_options["transformer_options"].items() if not shortcut.search(k)}
    options["wrappers"] = {
        kind: {key: functions for key, functions in wrappers.items() if not shortcut.search(str(key))}
        for kind, wrappers in (patcher.wrappers | options.get("wrappers", {})).items()
    }
    return options


def without_position(argument: Any) -> Any:
    """A block's options less its place in the model, which only patches read."""
    if not isinstance(argument, dict) or argument.get("patches") or argument.get("patches_replace"):
        return argument
    return {key: value for key, value in argument.items() if key not in ("block", "block_index", "transformer_index")}
