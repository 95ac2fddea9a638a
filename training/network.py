"""One network of a run, the diffusion model or a text encoder: its private view, its layers and its adapters."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from ..adapters import default_learning_rate
from ..adapters.lora import LoRA, whole_up
from ..adapters.network import Adapters
from ..host import layers as host_layers
from ..host.lora.file import Contents, LoraFile
from ..host.lora.keys import KeyMap
from ..offload.blocks import find_blocks
from .optimizers import Group


def empty(parameters: Iterable[torch.Tensor]) -> None:
    """Free their memory and their gradients', whoever still holds them."""
    for parameter in parameters:
        for tensor in (parameter.grad, parameter):
            if tensor is not None:
                tensor.data = tensor.new_empty(0)


class Network:
    def __init__(
        self, view: Any, patcher: Any, compute: torch.dtype, start: LoraFile | None, device: torch.device
    ) -> None:
        self.view, self.device, self._compute = view, device, compute
        self.keys = KeyMap(view)
        self.start = start.take(self.keys) if start else Contents()
        if self.start.others:
            patcher = self.keys.patched(patcher, self.start.others)
        self.layers = host_layers.freeze(view, patcher, compute, self.keys.prefix)
        self.blocks = find_blocks(view.get_submodule(self.keys.prefix.rstrip(".")), self.layers)
        self.adapters = Adapters(self.layers, self.keys.catalogue(), self.device)
        self.adapters.carried = self.start.others

    def group(self, chosen_rate: float, share: float = 1) -> Group:
        """Its adapters' values. Left to Graft, they learn at this share of the usual rate."""
        adapters = self.adapters.values()
        values, sides = list(self.adapters.named_parameters().values()), [adapter.output_side for adapter in adapters]
        return Group(values, chosen_rate, share * default_learning_rate(adapters), sides)

    def add_helper(self, file: LoraFile) -> None:
        contents = file.take(self.keys)
        file.check_all_was_taken()
        if odd := [*contents.others, *(key for key, tensors in contents.entries.values() if not LoRA.reads(tensors))]:
            raise ValueError(f"`helper` must be a plain LoRA, but {file.name} has {', '.join(odd[:3])}.")
        for part, (key, tensors) in contents.entries.items():
            layer, down, up = self.layers[part.path], tensors["lora_down.weight"], tensors["lora_up.weight"]
            rows = part.rows or range(layer.shape[0])
            if (len(up), down[0].numel()) != (len(rows), torch.Size(layer.shape[1:]).numel()) or not layer.adaptable:
                raise ValueError(f"{key} in {file.name} does not fit this model.")
            up = whole_up(up, tensors.get("alpha"), rows.start, layer.shape[0])
            down, up = (t.to(self.device, self._compute) for t in (down.reshape(-1, *layer.shape[1:]), up))
            layer.helpers.append((down, up))

    @contextmanager
    def without_helper(self) -> Iterator[None]:
        held = [(layer, layer.helpers) for layer in self.layers.values()]
        try:
            for layer, _ in held:
                layer.helpers = []
            yield
        finally:
            for layer, helpers in held:
                layer.helpers = helpers

    def release(self) -> None:
        """Drop all device memory now, even if a traceback or an optimiser still holds its owners."""
        for layer in self.layers.values():
            layer.release()
        for adapter in self.adapters.values():
            empty(adapter.parameters())
            vars(adapter).clear()
        self.adapters.clear()
