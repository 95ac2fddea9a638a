"""`TrainingContext` owns the resources of a run, and nothing else."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from types import TracebackType
from typing import Self

import torch

from ..adapters.settings import NO_FILE
from ..host import device as host_device
from ..host.denoiser import Denoiser
from ..host.interfaces import require
from ..host.kernels import without_cudnn_attention
from ..host.lora.file import LoraFile
from ..host.patches import without_sampling_patches
from ..host.protocols import CLIP, DiffusionModel, ModelPatcher, TextModel
from ..host.refusals import check_trainable
from ..host.view import private_view
from .memory import MemoryLimit
from .network import Network
from .settings import TrainSettings


class TrainingContext:
    """The frozen networks on the device, the dtype and its GradScaler, the memory cap, and process-wide switches.

    Like a file, it is open once it is made, and belongs in a `with`. On exit, by any route, ComfyUI and the MODEL are
    as they were found.
    """

    def __init__(
        self, model: ModelPatcher, settings: TrainSettings, clip: CLIP | None = None, dtype: torch.dtype | None = None
    ) -> None:
        """Give `clip` only if it trains. By default, `dtype` is the fastest safe one to compute in."""
        require("training")
        check_trainable(model)
        model, self.sampling_patches = without_sampling_patches(model)  # the names of those that were left out
        self.device: torch.device = model.load_device
        self.cudnn_attention_disabled = False

        with ExitStack() as stack:
            stack.callback(host_device.empty_cache, self.device)
            view = stack.enter_context(private_view(model, self.device))
            stack.enter_context(host_device.training_mode(self.device))
            self.memory_limit = MemoryLimit(self.device, settings.performance.memory_limit_gb)
            stack.enter_context(self.memory_limit.enforced())

            self.dtype = dtype or host_device.compute_dtype(view, self.device)
            view.manual_cast_dtype = self.dtype
            self.scaler = torch.amp.GradScaler(self.device.type, enabled=self.dtype == torch.float16)
            self.denoiser = Denoiser(view, model, self.device)

            self.continued_file = _lora_file(settings.adapter.continue_from)
            self.helper_file = _lora_file(settings.adapter.helper)
            quantise = settings.performance.weights == "8-bit"
            self.network: Network[DiffusionModel] = Network(
                view, model, self.device, self.dtype, self.continued_file, self.helper_file, quantise
            )
            stack.callback(self.network.close)
            self.text_network = None if clip is None else self._open_text_network(clip, stack)
            if self.continued_file:
                self.continued_file.check_all_was_taken()
            self._stack = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._stack.__exit__(kind, error, traceback)

    def on_exit(self, callback: Callable[[], object]) -> None:
        """For whatever else holds device memory."""
        self._stack.callback(callback)

    def disable_cudnn_attention(self) -> None:
        """For the rest of the run. Compiled graphs would keep their kernel, so they go too."""
        self._stack.enter_context(without_cudnn_attention())
        self.cudnn_attention_disabled = True
        executor = self.network.executor
        if executor.plan.compiled:
            executor.follow(replace(executor.plan, compiled=False))

    def _open_text_network(self, clip: CLIP, stack: ExitStack) -> Network[TextModel]:
        patcher, sampling_patches = without_sampling_patches(clip.patcher)
        self.sampling_patches += sampling_patches
        view = stack.enter_context(private_view(patcher, self.device))
        network = Network(view, clip.patcher, self.device, torch.float32, self.continued_file)
        stack.callback(network.close)
        return network


def _lora_file(name: str) -> LoraFile | None:
    return None if name == NO_FILE else LoraFile(name)
