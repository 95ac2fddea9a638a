"""The weights of a model as ComfyUI's loaders and ComfyUI-GGUF's leave them."""

import math
from collections import Counter
from typing import Any

import comfy.model_management as management
import torch
from torch import Tensor, nn


def is_gguf(tensor: Tensor) -> bool:
    return hasattr(tensor, "tensor_type")


def materialised(tensor: Tensor) -> Tensor:
    """Dynamic VRAM leaves a weight that the file lacks on the meta device, and makes it zeros at its first use."""
    return torch.zeros(tensor.shape, dtype=tensor.dtype) if tensor.is_meta else tensor


def release_pages_after_node(model: nn.Module) -> None:
    """Dynamic VRAM maps a model's file. When a node ends, ComfyUI takes the marked files out of the working set."""
    for weight in model.parameters():
        parts = weight.__tensor_flatten__()[0] if hasattr(weight, "__tensor_flatten__") else ()
        for tensor in [getattr(weight, name) for name in parts] or [weight]:
            management.mark_mmap_dirty(tensor.untyped_storage())


def loaded_weights(patcher: Any) -> dict[str, Tensor]:
    """The state dict before any patch."""
    management.unload_all_models()  # a loaded clone has its own patches in the weights, and its own objects
    release_pages_after_node(patcher.model)
    parameters = dict(patcher.model.named_parameters(remove_duplicate=False))
    weights = {}
    for key, tensor in patcher.model.state_dict().items():
        # ComfyUI-GGUF puts meta tensors in place of quantised weights, and adds one for its own scratch memory.
        if not tensor.is_meta:
            weights[key] = tensor
        elif key in parameters:
            weights[key] = materialised(parameters[key])
    return weights


def _format(tensor: Any) -> str:
    if is_gguf(tensor):
        return f"GGUF {tensor.tensor_type.name}"
    return getattr(tensor, "_layout_cls", None) or str(tensor.dtype).removeprefix("torch.")


def describe_weights(patcher: Any) -> str:
    sizes: Counter[str] = Counter()
    for tensor in patcher.model.parameters():
        sizes[_format(tensor)] += math.prod(tensor.shape)
    formats = ", ".join(name for name, _ in sizes.most_common(4))
    loader = f"{type(patcher).__name__} with {len(patcher.patches)} patched weights"
    return f"{sizes.total() / 1e6:,.0f} million values as {formats}; {loader}"
