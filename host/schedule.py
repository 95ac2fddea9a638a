"""What a MODEL says about its noise levels."""

import math
from typing import Any, Literal

import comfy.model_sampling as sampling
import torch
from torch import Tensor


class Schedule:
    def __init__(self, patcher: Any) -> None:
        self._sampling, config = patcher.get_model_object("model_sampling"), patcher.model.model_config
        self.lineage = tuple(kind.__name__ for kind in type(config).__mro__)
        self.has_sampling_node = "model_sampling" in patcher.object_patches
        self.sigmas: Tensor = self._sampling.sigmas.cpu().clone()
        form = patcher.get_model_object("latent_format")
        self.stride: int = form.spacial_downscale_ratio
        self.takes_a_picture = config.unet_config.get("in_dim", 0) > form.latent_channels  # as Wan's image-to-video

    @property
    def kind(self) -> Literal["flow", "discrete", "continuous"]:
        if isinstance(self._sampling, sampling.CONST):
            return "flow"
        return "discrete" if isinstance(self._sampling, sampling.ModelSamplingDiscrete) else "continuous"

    @property
    def log_shift(self) -> float:
        """A flow model's own shift, read off its schedule: some store it as a logarithm and some do not."""
        middle = self._sampling.percent_to_sigma(0.5)
        return math.log(middle / (1 - middle))

    def min_snr_weight(self, sigma: float, gamma: float) -> float:
        """Turns the native loss into min(SNR, gamma) times the error of the denoised sample."""
        level, one, zero = torch.tensor([sigma]), torch.ones(1), torch.zeros(1)
        ratio = self._sampling.noise_scaling(level, zero, one) / self._sampling.noise_scaling(level, one, zero)
        return float(ratio.square().clamp(max=gamma) * self._sampling.calculate_denoised(level, one, zero).square())
