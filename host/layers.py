"""Turns the layers of a private view into frozen layers, whatever their weights are stored as."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import comfy.lora
import comfy.weight_adapter
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..adapters.lora import whole_up
from ..runtime.layers import Convolution, FrozenLayer, cast
from .view import alias, like
from .weights import is_gguf

type Expand = Callable[[Sequence[Tensor], torch.dtype], Tensor]
_CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)


def plain_layers(model: Any, prefix: str) -> dict[str, tuple[int, ...]]:
    """The weight shape of each layer that `freeze` will take over."""
    modules = ((path, module) for path, module in model.named_modules() if path.startswith(prefix))
    return {path.removeprefix(prefix): tuple(m.weight.shape) for path, m in modules if _is_plain_layer(m)}


def _is_plain_layer(module: nn.Module) -> bool:
    """ComfyUI's quantised Linear is no `nn.Linear`, and a model's own subclass may do anything."""
    kind = isinstance(module, (nn.Linear, *_CONVOLUTIONS)) or type(module).__name__ == "Linear"
    stock = "forward" not in vars(module) and not type(module).forward.__module__.startswith("comfy.ldm")
    return kind and stock and isinstance(module._parameters.get("weight"), Tensor)


def _take_apart(module: Any, tensor: Any) -> tuple[list[Tensor], Expand]:
    """The plain tensors behind a weight, which can move anywhere, and the way back to the dense weight."""
    if hasattr(tensor, "__tensor_flatten__"):
        names, layout = tensor.__tensor_flatten__()
        rebuild = type(tensor).__tensor_unflatten__

        def dequantise(parts: Sequence[Tensor], dtype: torch.dtype) -> Tensor:
            return rebuild(dict(zip(names, parts, strict=True)), layout, None, None).to(dtype).dequantize()

        return [getattr(tensor, name) for name in names], dequantise
    if is_gguf(tensor):

        def unpack(parts: Sequence[Tensor], dtype: torch.dtype) -> Tensor:
            return module.get_weight(like(tensor, parts[0]), dtype).as_subclass(Tensor).to(dtype)

        return [tensor.as_subclass(Tensor)], unpack
    if type(tensor) not in (Tensor, nn.Parameter) or not tensor.is_floating_point():
        raise ValueError(
            f"This model holds its weights as {type(tensor).__name__} of {tensor.dtype}, a format that Graft cannot "
            "read. Train on the same model's fp8, GGUF or bf16 file."
        )
    return [tensor], cast


def _convolution(module: Any) -> Convolution | None:
    if not isinstance(module, _CONVOLUTIONS):
        return None
    if module.padding_mode == "zeros" and not isinstance(module.padding, str):
        return Convolution(module.stride, module.padding, module.dilation, module.groups)
    mode = "constant" if module.padding_mode == "zeros" else module.padding_mode
    pad = partial(F.pad, pad=module._reversed_padding_repeated_twice, mode=mode)
    return Convolution(module.stride, (0,) * len(module.stride), module.dilation, module.groups, pad)


def _as_low_rank(patch: tuple[Any, ...], shape: tuple[int, ...]) -> tuple[Tensor, Tensor] | None:
    """(down, up) if this weight patch is an ordinary LoRA, on all of a layer's outputs or on some."""
    strength, value, strength_model, offset, function = patch
    if not isinstance(value, comfy.weight_adapter.LoRAAdapter) or strength_model != 1 or function:
        return None
    up, down, alpha, *extras = value.weights
    axis, start, rows = offset or (0, 0, shape[0])
    fits = axis == 0 and len(up) == rows and down[0].numel() == torch.Size(shape[1:]).numel()
    if not fits or any(extra is not None for extra in extras):
        return None
    return alias(down).reshape(-1, *shape[1:]), whole_up(up, alpha, start, shape[0]) * strength


def _merge(patches: list[Any], key: str, dense: Tensor, dtype: torch.dtype) -> Tensor:
    return comfy.lora.calculate_weight(patches, dense.to(torch.float32, copy=True), key).to(dtype)


def _freeze(module: Any, key: str, patches: list[Any], compute: torch.dtype) -> FrozenLayer:
    parts, expand = _take_apart(module, module.weight)
    layer = FrozenLayer(tuple(module.weight.shape), parts, expand, convolution=_convolution(module))
    layer.input_scale = getattr(module, "pre_quant_scale", None)
    if module.bias is not None:
        bias, expand_bias = _take_apart(module, module.bias)
        layer.bias = expand_bias(bias, compute)

    # LoRAs stay beside the weight, which then needs no copy. Other patches have to be merged.
    pairs = [pair for patch in patches if (pair := _as_low_rank(patch, layer.shape))]
    if len(pairs) == len(patches) and layer.adaptable:
        if pairs:
            downs, ups = ([tensor.to(compute) for tensor in side] for side in zip(*pairs, strict=True))
            layer.beside = [(torch.cat(downs), torch.cat(ups, 1))]
    elif expand is cast and parts[0].itemsize > 1:
        module._parameters["weight"] = merged = _merge(patches, key, parts[0], parts[0].dtype)
        layer.parts, layer.shape = [merged], tuple(merged.shape)
    elif patches:  # merged once, a quantised weight would be held expanded or lose the patch to rounding
        layer.patched = True
        layer.expand = lambda parts, dtype: _merge(patches, key, expand(parts, dtype), dtype)
        if (shape := comfy.lora.calculate_shape(patches, module.weight, key)) != layer.shape:
            layer.shape = tuple(shape)
            module._parameters["weight"] = layer.weight(compute)  # the model reads its input width here
    return layer


@cache
def _routed(kind: Any) -> Any:
    """Through a class, because the compiler would make a graph for each instance that has its own `forward`."""

    def forward(self: Any, input: Tensor) -> Tensor:
        # As a method, since PyTorch 2.7 would also make a graph for each object that is called.
        return self.frozen_layer.__call__(input)

    return type(kind.__name__, (kind,), {"forward": forward})


def freeze(view: Any, patcher: Any, compute: torch.dtype, prefix: str = "diffusion_model.") -> dict[str, FrozenLayer]:
    """Apply the patcher's weight patches, and route the plain layers under `prefix` through frozen ones, by path."""
    layers = {}
    for path, module in view.named_modules():
        frozen = path.startswith(prefix) and _is_plain_layer(module)
        for store in (module._parameters, module._buffers):
            for name, tensor in store.items():
                if tensor is None:
                    continue
                # The dynamic patcher leaves the file's dtype. A frozen weight is cast at each use, with no copy.
                wanted = (
                    patcher.is_dynamic()
                    and type(tensor) is Tensor
                    and getattr(module, f"{name}_comfy_model_dtype", None)
                )
                if wanted and not (frozen and name == "weight" and wanted.itemsize >= tensor.itemsize):
                    store[name] = tensor.to(wanted)
                key = f"{path}.{name}"
                if key in patcher.patches and not (frozen and name == "weight"):
                    parts, expand = _take_apart(module, store[name])
                    store[name] = _merge(patcher.patches[key], key, expand(parts, torch.float32), compute)
        if frozen:
            key = f"{path}.weight"
            module.frozen_layer = _freeze(module, key, patcher.patches.get(key, []), compute)
            module.__class__ = _routed(module.__class__)
            layers[path.removeprefix(prefix)] = module.frozen_layer
    return layers


def place_the_rest(view: Any, device: torch.device) -> None:
    """Move what no frozen layer holds: norms, embeddings and tables."""
    view.device = device
    for module in view.modules():
        if "frozen_layer" not in vars(module):
            for store in (module._parameters, module._buffers):
                store.update({name: tensor.to(device) for name, tensor in store.items() if tensor is not None})
