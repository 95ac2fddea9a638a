"""`TrainingContext` owns the model for the length of a run."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, nullcontext
from typing import Any, Self

import torch
from torch import Tensor, nn

from ..adapters.settings import NO_FILE
from ..adapters.targets import choose, main_blocks
from ..host import device as host_device
from ..host import layers as host_layers
from ..host.denoiser import Denoiser
from ..host.identity import fingerprint
from ..host.interfaces import require
from ..host.kernels import without_cudnn_attention
from ..host.lora.file import LoraFile
from ..host.patches import without_sampling_patches
from ..host.view import private_view
from ..offload.executor import Executor
from ..runtime import onednn
from ..runtime.eight_bit import narrow
from .memory import Memory
from .network import Network
from .objective import Noised, Objective
from .optimizers import Group
from .settings import TrainSettings
from .text_encoder import TextTrainer, TextTraining


class TrainingContext:
    """A private view of a MODEL, on the device, in the compute dtype, with adapters beside its layers.

    On exit, by any route, ComfyUI and the MODEL are as they were found.
    """

    def __init__(
        self,
        model: Any,
        compute: torch.dtype | None = None,
        settings: TrainSettings | None = None,
        text: TextTraining | None = None,
    ) -> None:
        require("training")
        self._model, self.left_out = without_sampling_patches(model)
        self._compute, self.settings, self._text = compute, settings or TrainSettings(), text
        self.dropped_cudnn = False
        self.text: TextTrainer | None = None
        self.ranks = 1  # that the run was started on
        self.device: torch.device = model.load_device

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self.sources: dict[str, Any] = {"model": fingerprint(self._model)}
            stack.callback(host_device.empty_cache, self.device)
            view = stack.enter_context(private_view(self._model, self.device))
            stack.enter_context(host_device.training_mode(self.device))
            stack.enter_context(onednn.attention(self.device))
            self.memory = Memory(self.device, self.settings.performance)
            stack.enter_context(self.memory.capped())

            self.compute = view.manual_cast_dtype = self._compute or host_device.compute_dtype(view, self.device)
            self.scaler = torch.amp.GradScaler(self.device.type, enabled=self.compute == torch.float16)
            self.denoiser = Denoiser(view, self._model, self.device)
            self.objective = Objective(self.denoiser, self.settings.loss)
            named = {key: getattr(self.settings.adapter, key) for key in ("continue_from", "helper")}
            files = {key: LoraFile(name) for key, name in named.items() if name != NO_FILE}
            self.sources["adapter"] = {key: file.digest for key, file in files.items()}
            self.network = Network(view, self._model, self.compute, files.get("continue_from"), self.device)
            stack.callback(self.network.release)
            self.layers, self.blocks, self.adapters = self.network.layers, self.network.blocks, self.network.adapters
            if self._text:
                encoder, left_out = without_sampling_patches(self._text.clip.patcher)
                self.left_out += left_out
                text_view = stack.enter_context(private_view(encoder, self.device))
                self.text = TextTrainer(self._text, text_view, self.device, files.get("continue_from"))
                stack.callback(self.text.release)
                self.sources |= {"clip": self.text.identity, "text": self.text.settings.model_dump()}
                self.objective.reword = self.text.reword
            self.networks = [self.network, *([self.text.network] if self.text else [])]
            if "continue_from" in files:
                files["continue_from"].check_all_was_taken()
            if "helper" in files:
                self.network.add_helper(files["helper"])
            self._place()
            stack.callback(self.executor.close)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception: Any) -> None:
        self._stack.__exit__(*exception)

    def _place(self) -> None:
        if self.settings.performance.weights == "8-bit":
            for path, layer in self.layers.items():
                if path.startswith(tuple(block + "." for block in self.blocks)):
                    narrow(layer, self.compute)
        host_layers.place_the_rest(self.network.view, self.device)
        self.executor = Executor(self.blocks, self.layers, self.device)

    def on_exit(self, callback: Callable[[], Any]) -> None:
        """For whatever else holds device memory."""
        self._stack.callback(callback)

    def drop_cudnn_attention(self) -> None:
        """For the rest of the run. Compiled graphs hold their kernel, so they go too."""
        self._stack.enter_context(without_cudnn_attention())
        self.dropped_cudnn = True
        self.executor.run_eagerly()

    def attach(self, algorithm: str, rank: int, seed: int) -> None:
        """Put the continued file's adapters beside their layers, or else new ones beside the chosen layers."""
        settings = self.settings.adapter
        if settings.continue_from != NO_FILE:
            self.adapters.resume(self.network.start.entries, settings.continue_from)
        else:
            ranks = choose(self.layers, main_blocks(self.blocks), self.adapters.catalogue, rank, settings)
            self.adapters.start(ranks, rank, algorithm, settings, seed)
        if not self.adapters:
            raise ValueError(f"No layer of {self.denoiser.lineage[0]} is left to train. Check Adapter Settings.")
        if self.text:
            self.text.attach(algorithm, rank, seed, settings)

    def named_parameters(self) -> dict[str, nn.Parameter]:
        return self.adapters.named_parameters() | (self.text.named_parameters() if self.text else {})

    def groups(self, rate: float) -> list[Group]:
        return [self.network.group(rate), *(self.text.groups() if self.text else ())]

    def parameters(self) -> list[nn.Parameter]:
        return list(self.named_parameters().values())

    def zero_gradients(self, parameters: Iterable[nn.Parameter] = ()) -> None:
        """Given the parameters, it need not gather them."""
        compiler = self.executor.compiler
        for parameter in parameters or self.parameters():
            # Autograd would adopt a CUDA graph's output as the gradient, and the next replay would overwrite it.
            replayed = compiler and compiler.cuda_graphs and parameter.requires_grad
            parameter.grad = torch.zeros_like(parameter) if replayed else None

    def describe(self) -> str:
        values = sum(parameter.numel() for parameter in self.parameters())
        carried = f"{len(self.adapters.carried)} tensors carried over unchanged, " if self.adapters.carried else ""
        compiler, narrow_layers = self.executor.compiler, sum(bool(layer.eight_bit) for layer in self.layers.values())
        compiled = compiler.compiled_blocks if compiler else 0
        speed = f"{compiled} blocks compiled, " * bool(compiled)
        speed += f"{narrow_layers} layers in 8-bit arithmetic, " * (self.settings.performance.matmul == "8-bit")
        return (
            f"{self.denoiser.lineage[0]} on {self.device} in {str(self.compute).removeprefix('torch.')}: "
            f"{sum(len(network.adapters) for network in self.networks)} layers, {values:,} trained values, "
            f"{carried}{speed}"
            f"{self.executor.plan.describe()}"
        )

    def backward(self, batch: Sequence[Noised], dropout_seed: tuple[int, ...] = ()) -> Tensor:
        """Add the batch's scaled gradients to the trained values', and return its loss."""
        total, objective = torch.zeros((), device=self.device), self.objective
        dropout = self.settings.adapter.dropout if dropout_seed else 0
        for group in objective.micro_batches(batch, self.executor.plan.micro_batch):
            with self.adapters.at(0 if any(map(objective.teachers, group)) else 1):
                taught = [objective.taught(item) for item in group]
            text_side = self.text.network.adapters.at(group[0].strength) if self.text else nullcontext()
            with self.adapters.at(group[0].strength, dropout, dropout_seed), text_side:
                with self.executor.forward_pass(*([self.text.executor] if self.text else [])):
                    loss = objective.loss(group, taught)
                self.memory.meter.keep_heap()
                if loss.requires_grad:
                    self.scaler.scale(loss).backward()
            total += loss.detach()
        return total
