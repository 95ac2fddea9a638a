"""One network of a run, the diffusion model or the text encoders: its layers, its blocks and its adapters."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext

import torch
from torch import Tensor

from ..adapters import default_learning_rate
from ..adapters.lora import LoRA, padded_up
from ..adapters.network import Adapters
from ..host import layers as host_layers
from ..host.int8 import KitchenInt8
from ..host.lora.file import LoraContents, LoraFile
from ..host.lora.keys import KeyMap
from ..host.preview_lora import PreviewLora
from ..host.protocols import DiffusionModel, ModelPatcher, TextModel
from ..host.view import release, without_block_position
from ..offload.blocks import find_blocks
from ..offload.executor import Executor
from ..runtime.formats.dense import is_unquantised
from ..runtime.formats.int8 import Int8Weight
from ..runtime.layers import FrozenLoRA
from .optimizers.optimizer_set import ParameterGroup


class Network[View: DiffusionModel | TextModel]:
    """A private view of a model, frozen and placed on the device. It starts with no adapters."""

    def __init__(
        self,
        view: View,
        patcher: ModelPatcher,
        device: torch.device,
        dtype: torch.dtype,
        continued: LoraFile | None = None,
        helper: LoraFile | None = None,
        quantise: bool = False,
    ) -> None:
        """`continued` is the adapter file that the run starts from, and `helper` a LoRA that is on in training only."""
        self.view = view
        self._device = device
        self._dtype = dtype
        self._int8_kernels = KitchenInt8()

        keys = KeyMap(view)
        self.keys = keys
        self.continued = continued.take(keys) if continued else LoraContents()
        if self.continued.untrainable:  # changes to biases and norms, which are not trained
            patcher = keys.patched(patcher, self.continued.untrainable)
        self.layers = host_layers.freeze(view, patcher, dtype, keys.prefix)
        self.blocks = find_blocks(view.get_submodule(keys.prefix.rstrip(".")), self.layers)
        self.adapters = Adapters(self.layers, keys.catalogue(), device, untrainable=self.continued.untrainable)

        with ExitStack() as on_error:
            on_error.callback(self._release_tensors)
            if helper:
                self._add_helper(helper, keys)
            if quantise:
                self._quantise_blocks()
            host_layers.move_other_tensors(view, device)
            self.executor = Executor(
                self.blocks, self.layers, device, dtype, without_block_position, self._int8_kernels
            )
            on_error.pop_all()

    def parameter_group(self, chosen_rate: float, default_rate_factor: float = 1) -> ParameterGroup:
        """The adapters' parameters. `default_rate_factor` scales the rate that Graft would choose."""
        adapters = self.adapters.values()
        parameters = list(self.adapters.named_parameters().values())
        adamw_rate = default_rate_factor * default_learning_rate(adapters)
        return ParameterGroup(parameters, chosen_rate, adamw_rate, ups=[adapter.up for adapter in adapters])

    @contextmanager
    def without_helper(self) -> Iterator[None]:
        removed = [(layer, layer.helper_loras) for layer in self.layers.values()]
        try:
            for layer, _ in removed:
                layer.helper_loras = []
            yield
        finally:
            for layer, loras in removed:
                layer.helper_loras = loras

    @contextmanager
    def previewing(self, lora: PreviewLora | None) -> Iterator[None]:
        """Meanwhile the helper LoRA is off, and the previews' own is on."""
        with_lora = lora.on_view(self.view, self.layers, self._device, self._dtype) if lora else nullcontext()
        with self.without_helper(), with_lora:
            yield

    def unload(self) -> None:
        """Takes the frozen weights off the device for good. The adapters stay, to be saved."""
        self.executor.close()
        for layer in self.layers.values():
            layer.weight.unload()
        release(self.view)

    def close(self) -> None:
        self.executor.close()
        self._release_tensors()

    def _add_helper(self, file: LoraFile, keys: KeyMap) -> None:
        contents = file.take(keys)
        file.check_all_was_taken()
        not_lora = [
            *contents.untrainable,
            *(key for key, tensors in contents.entries.values() if not LoRA.reads(tensors)),
        ]
        if not_lora:
            raise ValueError(f"`helper` must be a plain LoRA, but {file.name} has {', '.join(not_lora[:3])}.")
        for part, (key, tensors) in contents.entries.items():
            layer = self.layers[part.path]
            outputs, *input_shape = layer.shape
            rows = part.rows or range(outputs)
            down = tensors["lora_down.weight"]
            up = tensors["lora_up.weight"]
            fits = len(up) == len(rows) and down[0].numel() == torch.Size(input_shape).numel()
            if not fits or not layer.adaptable:
                raise ValueError(f"{key} in {file.name} does not fit this model.")
            down = down.reshape(-1, *input_shape).to(self._device, self._dtype)
            up = padded_up(up, tensors.get("alpha"), rows.start, outputs).to(self._device, self._dtype)
            layer.helper_loras.append(FrozenLoRA(down, up))

    def _quantise_blocks(self) -> None:
        prefixes = tuple(f"{block}." for block in self.blocks)
        for path, layer in self.layers.items():
            if path.startswith(prefixes) and is_unquantised(layer.weight):
                layer.weight = Int8Weight.quantise(layer.weight, self._dtype)

    def _release_tensors(self) -> None:
        """Drops all device memory now, even if a traceback or an optimiser still holds its owners."""
        self._int8_kernels.release()
        for layer in self.layers.values():
            layer.release()
        for adapter in self.adapters.values():
            free_parameters(adapter.parameters())
            vars(adapter).clear()
        self.adapters.clear()


def free_parameters(parameters: Iterable[Tensor]) -> None:
    """Frees their memory and their gradients', whoever still holds them."""
    for parameter in parameters:
        if parameter.grad is not None:
            parameter.grad.data = parameter.grad.new_empty(0)
        parameter.data = parameter.new_empty(0)
