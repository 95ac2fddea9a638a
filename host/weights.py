"""The weights of a model as ComfyUI's loaders and ComfyUI-GGUF's leave them."""

import math
from collections import Counter
from typing import Any

import comfy.model_management as management
import torch
from torch import Tensor, nn

from ..runtime.formats.gguf import is_gguf
from .protocols import ModelPatcher


def materialised(tensor: Tensor) -> Tensor:
    """Zeros in place of a meta tensor.

    Dynamic VRAM leaves a weight that the file lacks on the meta device, and makes it zeros at its first use.
    """
    return torch.zeros(tensor.shape, dtype=tensor.dtype) if tensor.is_meta else tensor


def release_pages_after_node(model: nn.Module) -> None:
    """Mark the files that dynamic VRAM has mapped, so that ComfyUI frees the RAM of their pages when the node ends."""
    for weight in model.parameters():
        for tensor in plain_tensors(weight):
            management.mark_mmap_dirty(tensor.untyped_storage())


def plain_tensors(weight: Tensor) -> list[Tensor]:
    """The values and scales that a quantised weight wraps, or else the weight itself."""
    if not hasattr(weight, "__tensor_flatten__"):
        return [weight]
    names, _ = weight.__tensor_flatten__()
    return [getattr(weight, name) for name in names]


def loaded_weights(patcher: ModelPatcher) -> dict[str, Tensor]:
    """The state dict before any patch."""
    management.unload_all_models()  # puts back the weights and objects that a loaded clone has patched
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


def describe_weights(patcher: ModelPatcher) -> str:
    """The model's size, its commonest weight formats and its kind of patcher, for a report."""
    sizes: Counter[str] = Counter()
    for weight in patcher.model.parameters():
        sizes[_format_name(weight)] += math.prod(weight.shape)
    formats = ", ".join(name for name, _ in sizes.most_common(4))
    loader = f"{type(patcher).__name__} with {len(patcher.patches)} patched weights"
    return f"{sizes.total() / 1e6:,.0f} million values as {formats}; {loader}"


def _format_name(weight: Any) -> str:
    if is_gguf(weight):
        return f"GGUF {weight.tensor_type.name}"
    quantised_layout = getattr(weight, "_layout_cls", None)
    return quantised_layout or str(weight.dtype).removeprefix("torch.")
