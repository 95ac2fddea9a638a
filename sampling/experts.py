"""Samples through both of Wan 2.2's experts, as two KSampler (Advanced) nodes do."""

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor

from ..host.denoiser import Denoiser
from ..host.lora.file import LoraFile
from ..host.patches import without_sampling_patches
from ..host.preview_lora import PreviewLora
from ..host.protocols import DiffusionModel, ModelPatcher
from ..host.sampling import SamplingRequest
from ..host.schedule import Schedule
from ..host.view import private_view
from ..training.network import Network
from ..training.settings import LossSettings
from ..training.sigmas import SigmaDistribution


@dataclass(frozen=True, eq=False)
class Expert:
    """The one that is not being trained."""

    model: ModelPatcher
    lora: PreviewLora | None
    handover: int  # the first sampling step of the low-noise expert
    goes_first: bool

    @contextmanager
    def opened(
        self, adapter: Mapping[str, Tensor], device: torch.device, dtype: torch.dtype
    ) -> Iterator[tuple[Network[DiffusionModel], Denoiser]]:
        """A private view with this adapter. Its blocks stay in RAM and are streamed, so it needs little of the GPU."""
        model, _ = without_sampling_patches(self.model)
        with private_view(model, device) as view:
            view.manual_cast_dtype = dtype
            with closing(Network(view, model, device, dtype, _Checkpoint(adapter))) as network:
                network.adapters.add_from_file(network.continued.entries, "the other expert's checkpoint")
                yield network, Denoiser(view, model, device)


class _Checkpoint(LoraFile):
    """One that has been read already, from outside ComfyUI's `loras` folders."""

    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        self.name = "the other expert's checkpoint"
        self.remaining = dict(tensors)


def handover_step(high: ModelPatcher, low: ModelPatcher, request: SamplingRequest) -> int:
    """The first step that starts below the boundary at which training parts the experts."""
    sigmas = request.sigmas(high)
    if not torch.allclose(sigmas, request.sigmas(low)):
        raise ValueError(
            "The two experts have different noise schedules, so one cannot sample on from the other. Give both the "
            "same Model Sampling node."
        )
    high_noise = SigmaDistribution(LossSettings(expert="high noise"), Schedule(high))
    boundary = high_noise.sigma_at(quantile=0, latent_size=1)
    return int((sigmas[:-1] >= boundary - 1e-6).sum())
