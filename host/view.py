"""A private view of a model: a module tree of Graft's own, on the same memory as the user's weights.

Training can replace a view's layers and move its tensors without any effect on the MODEL that other nodes share.
"""

import copy
import inspect
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from types import MethodType
from typing import Any

import comfy.model_management as management
import comfy.utils
import torch
from torch import Tensor, nn

from ..runtime.backends import backend_for
from ..runtime.formats.gguf import as_subclass_of, is_gguf
from ..runtime.tree import map_leaves
from .protocols import ModelPatcher, Module
from .weights import materialised, release_pages_after_node

# Attributes that ComfyUI's patchers leave on a module. They say where the original's weights are, so a view omits them.
_PATCHER_STATE = re.compile(r"_v(_.*)?|_prefetch|_pin.*|dynamic_(vbars|pins|patchers)|.*_lowvram_function")
# The `transformer_options` that say which block is running.
_BLOCK_POSITION = ("block", "block_index", "transformer_index")


@contextmanager
def private_view(patcher: ModelPatcher, device: torch.device) -> Iterator[Any]:
    """A view of `patcher.model` as it was loaded: a DiffusionModel or a TextModel. It is emptied on exit."""
    management.unload_all_models()  # puts back the weights and objects that a loaded clone has patched
    release_pages_after_node(patcher.model)
    with _in_unified_memory(patcher, device):
        view = shallow_copy(patcher)
        try:
            yield view
        finally:
            release(view)


def shallow_copy(patcher: ModelPatcher) -> Any:
    """A view of `patcher.model` with the patcher's object patches, but not yet its weight patches."""
    copier = _ModuleCopier()
    with torch.inference_mode(False):
        view = copier.copy(patcher.model)
        view.current_patcher = None
        view.latent_format = copy.copy(getattr(view, "latent_format", None))
        for path, replacement in patcher.object_patches.items():
            comfy.utils.set_attr(view, path, copier.copy(replacement))
    return view


def release(view: Module) -> None:
    """Drop the view's tensors now, even if a traceback still holds the view."""
    if not vars(view):  # already released
        return
    for module in list(view.modules()):
        vars(module).clear()


@contextmanager
def _in_unified_memory(patcher: ModelPatcher, device: torch.device) -> Iterator[None]:
    """On a Mac, move the weights to the GPU as ComfyUI does, since a copy there would take the same RAM again."""
    if not backend_for(device).has_unified_memory:
        yield
        return
    try:
        with torch.inference_mode():
            patcher.model.to(device)
        yield
    finally:
        with torch.inference_mode():
            patcher.model.to(patcher.offload_device)


class _ModuleCopier:
    """Copies modules and their containers, and aliases their tensors. A module that is met twice is copied once."""

    def __init__(self) -> None:
        self._copies: dict[int, nn.Module] = {}  # by the id of the original

    def copy[Value](self, value: Value) -> Value:
        return map_leaves(value, (nn.Module, Tensor, MethodType), self._copy_leaf)

    def _copy_leaf(self, leaf: nn.Module | Tensor | MethodType) -> nn.Module | Tensor | MethodType:
        if isinstance(leaf, Tensor):
            return alias(leaf)
        if isinstance(leaf, MethodType):  # a stored method has to act on the copy of its module
            return MethodType(leaf.__func__, self.copy(leaf.__self__))
        return self._copy_module(leaf)

    def _copy_module(self, original: nn.Module) -> nn.Module:
        if id(original) in self._copies:
            return self._copies[id(original)]
        module: Any = object.__new__(type(original))
        self._copies[id(original)] = module  # before its attributes, which may lead back to it

        attributes = {name: value for name, value in vars(original).items() if not _PATCHER_STATE.fullmatch(name)}
        vars(module).update(self.copy(attributes))
        module.training = False
        if hasattr(module, "weight_function"):
            # One of ComfyUI's own layers. It forgets the original's patches, and casts its weights at each use.
            module.weight_function = []
            module.bias_function = []
            module.comfy_cast_weights = True
        _remove_sampling_shortcuts(module)
        return module


def _remove_sampling_shortcuts(module: nn.Module) -> None:
    """Some modules count on weights that never change, or on there being no backward pass."""
    if hasattr(module, "clear_kv_cache"):  # cached keys and values would be those of an earlier step's adapters
        module.register_forward_pre_hook(_clear_kv_cache)
    module_class: type = type(module)
    for name, function in _methods_without_grad(module_class).items():
        vars(module)[name] = MethodType(function, module)


def _clear_kv_cache(module: Any, args: object) -> None:
    module.clear_kv_cache()


@cache
def _methods_without_grad(module_class: type) -> dict[str, Callable[..., object]]:
    """The functions inside its `@torch.no_grad()` methods, such as those that run a mixture of experts.

    A module whose whole `forward` is without gradients holds no trained layer, and is left as it is.
    """
    functions = {}
    for name, method in inspect.getmembers_static(module_class, inspect.isfunction):
        if name == "forward" or not hasattr(method, "__wrapped__"):
            continue
        make_context = inspect.getclosurevars(method).nonlocals.get("ctx_factory")
        if isinstance(getattr(make_context, "__self__", None), torch.no_grad):
            functions[name] = method.__wrapped__
    return functions


def alias(tensor: Tensor) -> Tensor:
    """A normal tensor on the same memory. Nodes make inference tensors, which autograd cannot save."""
    if hasattr(tensor, "__tensor_flatten__"):  # a quantised tensor, which wraps plain ones
        names, layout = tensor.__tensor_flatten__()
        inner = {name: alias(getattr(tensor, name)) for name in names}
        return tensor.__tensor_unflatten__(inner, layout, None, None)  # type: ignore[attr-defined]

    tensor = materialised(tensor)
    stored_shape = Tensor.size(tensor)  # a GGUF tensor reports the shape of its dequantised weight instead
    plain = torch.empty(0, dtype=tensor.dtype, device=tensor.device)
    plain.set_(tensor.untyped_storage(), tensor.storage_offset(), stored_shape, tensor.stride())
    if type(tensor) in (Tensor, nn.Parameter):
        return plain
    if is_gguf(tensor) and tensor.is_floating_point():
        # A GGUF file's F16 and F32 tensors are plain values, and may sit on modules that know nothing of GGUF.
        return plain
    return as_subclass_of(tensor, plain)


def without_inference_mode(tensor: Tensor) -> Tensor:
    """The tensor, or an alias of it if it is an inference tensor, so that autograd can save the result."""
    return alias(tensor) if tensor.is_inference() else tensor


def without_block_position(argument: object) -> object:
    """A block's argument without the options that give the block's position, which only sampling patches read.

    Blocks whose arguments then agree can share one compiled graph.
    """
    if not isinstance(argument, dict):
        return argument
    return {key: value for key, value in argument.items() if key not in _BLOCK_POSITION}
