"""A private view of a MODEL: a module tree of our own, on the memory of the user's weights."""

import copy
import re
from collections.abc import Iterator
from contextlib import contextmanager
from types import MethodType
from typing import Any

import comfy.model_management as management
import comfy.utils
import torch
from torch import Tensor, nn

from ..runtime.tree import map_leaves
from .weights import is_gguf, materialised, release_pages_after_node

# What ComfyUI's patchers leave on a module, all of it about the source's place in memory.
_PATCHER_STATE = re.compile(r"_v(_.*)?|_prefetch|_pin.*|dynamic_(vbars|pins|patchers)|.*_lowvram_function")


def alias(tensor: Tensor) -> Tensor:
    """A normal tensor on the same memory. Nodes make inference tensors, which autograd cannot save."""
    if hasattr(tensor, "__tensor_flatten__"):
        names, layout = tensor.__tensor_flatten__()
        inner = {name: alias(getattr(tensor, name)) for name in names}
        return tensor.__tensor_unflatten__(inner, layout, None, None)  # type: ignore[attr-defined]
    tensor = materialised(tensor)
    memory = tensor.untyped_storage()
    plain = torch.empty(0, dtype=tensor.dtype, device=tensor.device)
    plain.set_(memory, tensor.storage_offset(), Tensor.size(tensor), tensor.stride())
    # A GGUF file's F16 and F32 tensors are plain values, and may sit on modules that know nothing of GGUF.
    is_plain = type(tensor) in (Tensor, nn.Parameter) or (is_gguf(tensor) and tensor.is_floating_point())
    return plain if is_plain else like(tensor, plain)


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


def shallow_copy(patcher: Any) -> Any:
    """ComfyUI's model object with the patcher's object patches, but not yet its weight patches."""
    copier = _Copier()
    with torch.inference_mode(False):
        view = copier(patcher.model)
        view.current_patcher = None
        view.latent_format = copy.copy(getattr(view, "latent_format", None))
        for path, replacement in patcher.object_patches.items():
            comfy.utils.set_attr(view, path, copier(replacement))
    return view


@contextmanager
def private_view(patcher: Any, device: torch.device) -> Iterator[Any]:
    """A shallow copy of the model as it was loaded, which holds no memory afterwards."""
    management.unload_all_models()  # puts back the weights and objects that a loaded clone has patched
    release_pages_after_node(patcher.model)
    with _in_shared_memory(patcher, device):
        view = shallow_copy(patcher)
        try:
            yield view
        finally:
            release(view)


@contextmanager
def _in_shared_memory(patcher: Any, device: torch.device) -> Iterator[None]:
    """On a Mac, a copy on the GPU takes the same RAM again. So the weights move there, as ComfyUI moves them."""
    if not management.is_device_mps(device):
        yield
        return
    try:
        with torch.inference_mode():
            patcher.model.to(device)
        yield
    finally:
        with torch.inference_mode():
            patcher.model.to(patcher.offload_device)


def release(view: Any) -> None:
    """Drop the view's tensors now, even if a traceback still holds the view."""
    for module in list(view.modules()) if vars(view) else ():
        vars(module).clear()


def without_position(argument: Any) -> Any:
    """A block's options less its place in the model, which only sampling patches read."""
    if not isinstance(argument, dict):
        return argument
    return {key: value for key, value in argument.items() if key not in ("block", "block_index", "transformer_index")}
