"""`TrainingContext` owns the model for the length of a run."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from typing import Any, Self

import torch
from torch import Tensor, nn

from ..adapters import ALGORITHMS, Adapter
from ..adapters.export import AdapterFile, export
from ..adapters.targets import attention_and_mlp
from ..dataset.storage import digest
from ..host import device as host_device
from ..host import layers as host_layers
from ..host.denoiser import Denoiser
from ..host.view import fingerprint, private_view
from ..offload.blocks import find_blocks
from ..offload.executor import Executor
from ..offload.frozen import FrozenLayer
from ..offload.narrow import narrow
from .memory import Memory
from .objective import Noised, Objective
from .settings import PerformanceSettings


class TrainingContext:
    """A private view of a MODEL, on the device, in the compute dtype, with adapters beside its layers.

    On exit, by any route, ComfyUI and the MODEL are as they were found.
    """

    def __init__(
        self, model: Any, compute: torch.dtype | None = None, performance: PerformanceSettings | None = None
    ) -> None:
        self._model, self._compute, self._performance = model, compute, performance or PerformanceSettings()
        self.device: torch.device = model.load_device
        self.layers: dict[str, FrozenLayer] = {}
        self.adapters: dict[str, Adapter] = {}

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            with torch.inference_mode(False):
                view = private_view(self._model)
            self.model_identity = fingerprint(self._model)
            stack.enter_context(host_device.training_mode(self.device))
            self.memory = Memory(self.device, self._performance)
            stack.enter_context(self.memory.capped())
            stack.callback(self._release, view)

            self.compute = view.manual_cast_dtype = self._compute or host_device.compute_dtype(view, self.device)
            self.scaler = torch.amp.GradScaler(self.device.type, enabled=self.compute == torch.float16)
            self.denoiser = Denoiser(view, self._model, self.device)
            self.objective = Objective(self.denoiser)
            self.layers = host_layers.freeze(view, self._model, self.compute)
            self.blocks = find_blocks(view.diffusion_model, self.layers)
            if self._performance.weights == "8-bit":
                for path, layer in self.layers.items():
                    if path.startswith(tuple(block + "." for block in self.blocks)):
                        narrow(layer, self.compute)
            host_layers.place_the_rest(view, self.device)
            self.executor = Executor(self.blocks, self.layers, self.device)
            stack.callback(self.executor.streamer.close)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception: Any) -> None:
        self._stack.__exit__(*exception)

    def on_exit(self, callback: Callable[[], Any]) -> None:
        """For whatever else holds device memory."""
        self._stack.callback(callback)

    def _release(self, view: nn.Module) -> None:
        for layer in self.layers.values():
            vars(layer).clear()
        for adapter in self.adapters.values():
            for parameter in adapter.parameters():  # an optimiser or a traceback may still hold it
                parameter.grad, parameter.data = None, parameter.new_empty(0)
        self.adapters.clear()
        host_layers.release(view)
        host_device.empty_cache(self.device)

    def attach(self, algorithm: str, rank: int, seed: int, paths: Iterable[str] | None = None) -> None:
        """Put a new adapter beside each of these layers; by default, the blocks' attention and MLP."""
        generator = torch.Generator().manual_seed(seed)
        for path in attention_and_mlp(self.layers, self.blocks) if paths is None else paths:
            layer = self.layers[path]
            self.adapters[path] = ALGORITHMS[algorithm](layer, rank, generator).to(self.device)
            layer.adapter = self.adapters[path].forward
        if not self.adapters:
            raise ValueError(f"Graft found no attention or MLP layer to adapt in {self.denoiser.lineage[0]}.")

    def detach(self, path: str) -> None:
        self.layers[path].adapter = None
        del self.adapters[path]

    def named_parameters(self) -> dict[str, nn.Parameter]:
        return {name: p for path, adapter in self.adapters.items() for name, p in adapter.named_parameters(path)}

    def parameters(self) -> list[nn.Parameter]:
        return list(self.named_parameters().values())

    def export(self, metadata: dict[str, str]) -> AdapterFile:
        tensors = export(self.adapters, self.compute)
        return AdapterFile(tensors, {"graft_version": "1", "graft_digest": digest(tensors), **metadata})

    def describe(self) -> str:
        values = sum(parameter.numel() for parameter in self.parameters())
        return (
            f"{self.denoiser.lineage[0]} on {self.device} in {str(self.compute).removeprefix('torch.')}: "
            f"{len(self.adapters)} layers, {values:,} trained values, "
            f"{self.executor.plan.describe()}"
        )

    def backward(self, batch: Sequence[Noised]) -> Tensor:
        """Add the batch's scaled gradients to the adapters', and return its loss."""
        total = torch.zeros((), device=self.device)
        for group in self.objective.micro_batches(batch, self.executor.plan.micro_batch):
            with self.executor.forward_pass():
                loss = self.objective.loss(group)
            if loss.requires_grad:
                self.scaler.scale(loss).backward()
            total += loss.detach()
        return total
