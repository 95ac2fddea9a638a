"""Routes the linear and convolution layers of a private view through frozen layers."""

import inspect
import re
from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import comfy.lora
import comfy.weight_adapter
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..adapters.lora import padded_up
from ..runtime.formats import DenseWeight, FrozenWeight, read_weight
from ..runtime.formats.dense import is_unquantised
from ..runtime.formats.derived import PatchedWeight
from ..runtime.layers import ConvolutionOptions, FrozenConvolution, FrozenLayer, FrozenLinear, FrozenLoRA
from .protocols import ModelPatcher, Module
from .view import alias

type Patch = tuple[Any, ...]  # ComfyUI's: strength, value, strength_model, offset, function

_CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)
# Such as `self.mlp[0].weight.dtype`, or `next(self.to_k.parameters()).dtype`.
_DTYPE_OF_LAYER = re.compile(r"self\.([\w.\[\]]+)\.(?:weight|parameters\(\)\))\.dtype")


def plain_layers(model: Module, prefix: str) -> dict[str, tuple[int, ...]]:
    """The weight shape of each layer that `freeze` will take over."""
    return {
        path.removeprefix(prefix): tuple(_tensor(module, "weight").shape)
        for path, module in model.named_modules()
        if path.startswith(prefix) and _is_plain_layer(module)
    }


def freeze(view: Module, patcher: ModelPatcher, dtype: torch.dtype, prefix: str) -> dict[str, FrozenLayer]:
    """Applies the patcher's weight patches to the view, and takes over its plain layers under `prefix`.

    Returns those by their path below the prefix.
    """
    layers = {}
    for path, module in view.named_modules():
        is_frozen = path.startswith(prefix) and _is_plain_layer(module)
        _prepare_tensors(module, path, patcher, dtype, is_frozen)
        if is_frozen:
            key = f"{path}.weight"
            layer = _frozen_layer(module, key, patcher.patches.get(key, []), dtype)
            vars(module)["frozen_layer"] = layer
            module_class: type = type(module)
            module.__class__ = _routed_class(module_class)
            layers[path.removeprefix(prefix)] = layer
    _show_compute_dtype(view, dtype)
    return layers


def move_other_tensors(view: Module, device: torch.device) -> None:
    """Moves what no frozen layer holds: norms, embeddings and tables."""
    vars(view)["device"] = device
    is_diffusion_model = hasattr(view, "diffusion_model")
    for path, module in view.named_modules():
        # A layer beside the network, such as Zero123's projection, runs wherever the conditioning is.
        is_beside_network = is_diffusion_model and not path.startswith("diffusion_model")
        if "frozen_layer" in vars(module) or (is_beside_network and _is_plain_layer(module)):
            continue
        for tensors in _tensor_tables(module):
            tensors.update({name: tensor.to(device) for name, tensor in tensors.items() if tensor is not None})


def _show_compute_dtype(view: Module, dtype: torch.dtype) -> None:
    """A few models cast their activations to the dtype of a layer's weight, and would compute in the file's dtype."""
    for module in view.modules():
        module_class: type = type(module)
        for path in _layers_asked_for_dtype(module_class):
            layer = dict(module.named_modules()).get(path)
            if layer is not None and "frozen_layer" in vars(layer):
                parameters, _ = _tensor_tables(layer)
                parameters["weight"] = read_weight(layer, parameters["weight"]).dense(dtype)


@cache
def _layers_asked_for_dtype(module_class: type) -> set[str]:
    """The paths of the layers whose dtype this class's code reads. To cast them all would copy the whole model."""
    if not module_class.__module__.startswith("comfy.ldm"):
        return set()
    try:
        source = inspect.getsource(module_class)
    except OSError:
        return set()
    return {path.replace("[", ".").replace("]", "") for path in _DTYPE_OF_LAYER.findall(source)}


def _is_plain_layer(module: nn.Module) -> bool:
    # ComfyUI's quantised Linear is no `nn.Linear`.
    is_layer = isinstance(module, (nn.Linear, *_CONVOLUTIONS)) or type(module).__name__ == "Linear"
    # A model's own subclass may do anything.
    has_own_forward = "forward" in vars(module) or type(module).forward.__module__.startswith("comfy.ldm")
    return is_layer and not has_own_forward and isinstance(module._parameters.get("weight"), Tensor)


def _tensor_tables(module: nn.Module) -> tuple[dict[str, Any], ...]:
    """In a view, these hold plain tensors, which `setattr` would refuse as parameters."""
    return module._parameters, module._buffers


def _tensor(module: nn.Module, name: str) -> Tensor:
    return getattr(module, name)


def _prepare_tensors(module: nn.Module, path: str, patcher: ModelPatcher, dtype: torch.dtype, is_frozen: bool) -> None:
    """Casts and patches a module's own tensors, as ComfyUI does when it loads them."""
    for tensors in _tensor_tables(module):
        for name, tensor in tensors.items():
            if tensor is None:
                continue
            is_frozen_weight = is_frozen and name == "weight"

            # The dynamic patcher leaves the file's dtype, and notes the one that the model should have.
            wanted = getattr(module, f"{name}_comfy_model_dtype", None)
            if wanted and patcher.is_dynamic() and type(tensor) is Tensor:
                widened_at_each_use = is_frozen_weight and wanted.itemsize >= tensor.itemsize
                if not widened_at_each_use:
                    tensors[name] = tensor.to(wanted)

            key = f"{path}.{name}"
            if key in patcher.patches and not is_frozen_weight:
                dense = read_weight(module, tensors[name]).dense(torch.float32)
                tensors[name] = _merge(patcher.patches[key], key, dense).to(dtype)


def _frozen_layer(module: nn.Module, key: str, patches: Sequence[Patch], dtype: torch.dtype) -> FrozenLayer:
    weight = read_weight(module, _tensor(module, "weight"))
    bias = None if module.bias is None else read_weight(module, _tensor(module, "bias")).dense(dtype)
    input_scale = getattr(module, "pre_quant_scale", None)

    # LoRAs run beside the weight, which then needs no copy. Other patches have to be merged.
    loras = [lora for patch in patches if (lora := _as_lora(patch, weight.shape))]
    is_grouped = isinstance(module, _CONVOLUTIONS) and module.groups != 1
    base_loras = []
    if patches and len(loras) == len(patches) and not is_grouped:
        down = torch.cat([lora.down.to(dtype) for lora in loras])
        up = torch.cat([lora.up.to(dtype) for lora in loras], dim=1)
        base_loras = [FrozenLoRA(down, up)]
    elif patches:
        weight = _patched_weight(module, weight, key, patches, dtype)

    if isinstance(module, _CONVOLUTIONS):
        return FrozenConvolution(_convolution_options(module), weight, bias, base_loras, input_scale)
    return FrozenLinear(weight, bias, base_loras, input_scale)


def _patched_weight(
    module: nn.Module, weight: FrozenWeight, key: str, patches: Sequence[Patch], dtype: torch.dtype
) -> FrozenWeight:
    """A patch may widen a layer. The model reads that off the module's own weight, so that is replaced too."""
    parameters, _ = _tensor_tables(module)
    if is_unquantised(weight):
        (stored,) = weight.tensors
        parameters["weight"] = _merge(patches, key, stored).to(stored.dtype)
        return DenseWeight(parameters["weight"])
    shape = comfy.lora.calculate_shape(patches, module.weight, key)
    patched = PatchedWeight(weight, partial(_merge, patches, key), shape)
    if patched.shape != weight.shape:
        parameters["weight"] = patched.dense(dtype)
    return patched


def _merge(patches: Sequence[Patch], key: str, dense: Tensor) -> Tensor:
    """A patched fp32 copy."""
    return comfy.lora.calculate_weight(patches, dense.to(torch.float32, copy=True), key)


def _as_lora(patch: Patch, shape: tuple[int, ...]) -> FrozenLoRA | None:
    """If this patch is an ordinary LoRA, on all of a layer's outputs or on some."""
    strength, value, strength_model, offset, function = patch
    if not isinstance(value, comfy.weight_adapter.LoRAAdapter) or strength_model != 1 or function:
        return None
    up, down, alpha, *extras = value.weights  # the extras are a Tucker core, a DoRA scale and a new shape
    axis, start, rows = offset or (0, 0, shape[0])
    fits = axis == 0 and len(up) == rows and down[0].numel() == torch.Size(shape[1:]).numel()
    if not fits or any(extra is not None for extra in extras):
        return None
    return FrozenLoRA(alias(down).reshape(-1, *shape[1:]), padded_up(up, alpha, start, shape[0]) * strength)


def _convolution_options(module: nn.Conv1d | nn.Conv2d | nn.Conv3d) -> ConvolutionOptions:
    if module.padding_mode == "zeros" and not isinstance(module.padding, str):
        return ConvolutionOptions(module.stride, module.padding, module.dilation, module.groups)
    mode = "constant" if module.padding_mode == "zeros" else module.padding_mode
    pad = partial(F.pad, pad=module._reversed_padding_repeated_twice, mode=mode)
    no_padding = (0,) * len(module.stride)
    return ConvolutionOptions(module.stride, no_padding, module.dilation, module.groups, pad)


@cache
def _routed_class(module_class: type) -> type:
    """A subclass, because the compiler would make a graph for each instance that has its own `forward`."""

    def forward(self: Any, input: Tensor) -> Tensor:
        # Spelt as a method, since PyTorch 2.7 would also make a graph for each object that is called.
        return self.frozen_layer.__call__(input)

    return type(module_class.__name__, (module_class,), {"forward": forward})
