"""A LoRA that is on for previews only, such as a Lightning LoRA."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import comfy.lora
import comfy.utils
import torch
from torch import Tensor

from ..adapters.lora import LoRA, padded_up
from ..runtime.formats import read_weight
from ..runtime.layers import FrozenLayer, FrozenLoRA
from .lora.file import LoraFile
from .lora.keys import KeyMap, Target
from .lora.loader import apply
from .protocols import ModelPatcher, Module, WeightPatch

_PREFIX = "diffusion_model."


class PreviewLora:
    """A file, read for one model as Load LoRA would apply it after the trained adapter. It lies in RAM."""

    def __init__(self, name: str, strength: float, model: ModelPatcher) -> None:
        file = LoraFile(name)
        self.name = name
        self.strength = strength
        self.digest = file.digest
        self._tensors = dict(file.remaining)

        keys = KeyMap(model.model)
        keys.targets = comfy.lora.model_lora_keys_unet(model.model, {})  # none that the stock loader would skip
        contents = file.take(keys)
        self.unused = sorted(file.remaining)  # the keys that Load LoRA would skip too

        self._loras: list[tuple[str, FrozenLoRA]] = []  # each with the path of its layer
        for part, (key, tensors) in contents.entries.items():
            if not LoRA.reads(tensors):
                raise ValueError(f"A LoRA for previews must be a plain one, but {key} in {name} is not.")
            outputs, *inputs = _shape(model, f"{_PREFIX}{part.path}.weight")
            rows = part.rows or range(outputs)
            down = tensors["lora_down.weight"]
            up = tensors["lora_up.weight"]
            if len(up) != len(rows) or down[0].numel() != torch.Size(inputs).numel():
                raise ValueError(f"{key} in {name} does not fit this model.")
            up = strength * padded_up(up, tensors.get("alpha"), rows.start, outputs)
            self._loras.append((part.path, FrozenLoRA(down.reshape(-1, *inputs), up)))

        self._patches: dict[str, list[WeightPatch]] = {}  # changes to whole tensors, by the tensor's key
        for target, change in comfy.lora.load_lora(contents.untrainable, keys.targets).items():
            self._add_patch(model, target, change)
        if not self._loras and not self._patches:
            raise ValueError(f"Nothing in {name} fits this model. Is it for another?")

    def applied(self, model: ModelPatcher) -> ModelPatcher:
        """What Load LoRA gives."""
        return apply(model, None, self._tensors, strength=self.strength)[0]

    @contextmanager
    def on_view(
        self, view: Module, layers: Mapping[str, FrozenLayer], device: torch.device, dtype: torch.dtype
    ) -> Iterator[None]:
        """It is on the device only meanwhile. No tensor of the view is written to, so training sees no trace."""
        with ExitStack() as stack:

            def swap(values: dict[str, Any], name: str, value: object) -> None:
                stack.callback(values.__setitem__, name, values[name])
                values[name] = value

            def add_lora(layer: FrozenLayer, lora: FrozenLoRA) -> None:
                on_device = FrozenLoRA(lora.down.to(device, dtype), lora.up.to(device, dtype))
                swap(vars(layer), "helper_loras", [*layer.helper_loras, on_device])

            for path, lora in self._loras:
                add_lora(layers[path], lora)

            for key, patches in self._patches.items():
                path, _, name = key.rpartition(".")
                layer = layers.get(path.removeprefix(_PREFIX))
                if layer is None:  # a norm, an embedding or a table
                    module = view.get_submodule(path)
                    tensors = module._parameters if name in module._parameters else module._buffers
                    dense = read_weight(module, getattr(module, name)).dense(torch.float32)
                    swap(tensors, name, _merged(patches, key, dense).to(dtype))
                elif name == "bias":
                    assert layer.bias is not None
                    bias = _merged(patches, key, layer.bias).to(dtype)
                    swap(vars(layer), "bias", bias)
                    for (start, stop), part in layer.slices.items():
                        swap(vars(part), "bias", bias[start:stop])
                else:
                    add_lora(layer, _as_lora(_merged(patches, key, torch.zeros(layer.shape))))
            yield

    def _add_patch(self, model: ModelPatcher, target: Target, change: object) -> None:
        key, offset, *reordering = (target, None) if isinstance(target, str) else target
        function = reordering[0] if reordering else None
        if isinstance(change, tuple):  # else an adapter, on an embedding or on a layer with its own forward pass
            kind, (difference,) = change
            if kind != "diff":
                raise ValueError(f"A LoRA for previews must be a plain one, but {self.name} replaces {key}.")
            if not offset and _shape(model, key) != difference.shape:
                self.unused.append(key)
                return
        self._patches.setdefault(key, []).append((self.strength, change, 1.0, offset, function))


def _shape(model: ModelPatcher, key: str) -> tuple[int, ...]:
    """Empty if the model has no such tensor, as for the bias of a layer without one."""
    try:
        return tuple(comfy.utils.get_attr(model.model, key).shape)
    except AttributeError:
        return ()


def _merged(patches: list[WeightPatch], key: str, tensor: Tensor) -> Tensor:
    """A patched fp32 copy."""
    return comfy.lora.calculate_weight(patches, tensor.to(torch.float32, copy=True), key)


def _as_lora(change: Tensor) -> FrozenLoRA:
    """A whole change [out, in, *kernel] as a pair of matrices, of which the smaller is the identity."""
    matrix = change.flatten(1)
    outputs, inputs = matrix.shape
    if outputs <= inputs:
        return FrozenLoRA(change, torch.eye(outputs))
    return FrozenLoRA(torch.eye(inputs).view(inputs, *change.shape[1:]), matrix)
