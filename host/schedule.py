"""A MODEL's noise schedule, and the other facts about the model that the choice of sigmas depends on."""

import math
from typing import Literal

import comfy.model_sampling as sampling
import torch
from torch import Tensor

from .protocols import ModelConfig, ModelPatcher

_HIGHEST_SNR = 1000  # that debiased estimation counts, as in sd-scripts


class Schedule:
    """Read from the MODEL as it is patched, so a ModelSampling node before Train LoRA counts."""

    def __init__(self, patcher: ModelPatcher) -> None:
        self._sampling = patcher.get_model_object("model_sampling")
        self.sigmas: Tensor = self._sampling.sigmas.cpu().clone()  # [timesteps], ascending
        self.has_sampling_node = "model_sampling" in patcher.object_patches

        config: ModelConfig = patcher.model.model_config
        # The model's family and the families that it derives from, such as ("FluxSchnell", "Flux", ...).
        self.family_names = tuple(family.__name__ for family in type(config).__mro__)

        latent_format = patcher.get_model_object("latent_format")
        self.stride = latent_format.spacial_downscale_ratio
        # Wan's image-to-video models take the first frame in extra input channels.
        self.is_image_to_video: bool = config.unet_config.get("in_dim", 0) > latent_format.latent_channels

    @property
    def kind(self) -> Literal["flow", "discrete", "continuous"]:
        if isinstance(self._sampling, sampling.CONST):
            return "flow"
        if isinstance(self._sampling, sampling.ModelSamplingDiscrete):
            return "discrete"
        return "continuous"

    @property
    def log_shift(self) -> float:
        """The logarithm of a flow model's shift.

        Some models store the shift and some its logarithm, so it is read off the schedule: halfway through, the
        sigma is shift / (1 + shift).
        """
        middle = self._sampling.percent_to_sigma(0.5)
        return math.log(middle / (1 - middle))

    def min_snr_weight(self, sigma: float, gamma: float) -> float:
        """The weight that turns the model's own loss into min(SNR, gamma) times the error of the denoised sample."""
        snr, output_scale = self._snr_and_output_scale(sigma)
        return float(snr.clamp(max=gamma) * output_scale.square())

    def debiased_weight(self, sigma: float) -> float:
        """The weight that turns the model's own loss into the error of the noise, over the root of the SNR.

        For a model that predicts v, it is sd-scripts' 1 / (SNR + 1).
        """
        snr, output_scale = self._snr_and_output_scale(sigma)
        capped = snr.clamp(max=_HIGHEST_SNR)
        if isinstance(self._sampling, sampling.V_PREDICTION | sampling.V_PREDICTION_DDPM):
            return float(1 / (capped + 1))
        return float(snr * output_scale.square() / capped.sqrt())

    def _snr_and_output_scale(self, sigma: float) -> tuple[Tensor, Tensor]:
        """The second is how far the denoised sample moves with the model's output."""
        sigmas = torch.tensor([sigma])
        one = torch.ones(1)
        zero = torch.zeros(1)
        # Both functions are linear, so ones and zeros read off their coefficients for any kind of model.
        signal_scale = self._sampling.noise_scaling(sigmas, zero, one)
        noise_scale = self._sampling.noise_scaling(sigmas, one, zero)
        output_scale = self._sampling.calculate_denoised(sigmas, one, zero)
        return (signal_scale / noise_scale).square(), output_scale
