"""Runs any of ComfyUI's diffusion models on a noisy latent, the way that its samplers do."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from types import SimpleNamespace
from typing import Any, NamedTuple

import comfy.conds
import comfy.model_sampling as sampling
import comfy.sampler_helpers
import comfy.samplers
import torch
from torch import Tensor

from ..dataset.data import Sample
from ..runtime.tree import map_leaves
from .device import upload
from .protocols import DiffusionModel, ModelPatcher
from .schedule import Schedule
from .view import without_inference_mode

type Conditions = dict[str, Any]  # the model's keyword arguments for one sample, as ComfyUI's COND objects
_SAMPLERS_MASK = "graft_denoise_mask"  # among them, and not for the model


class Prediction(NamedTuple):
    """In the terms that the model was pretrained in: noise, velocity or sample. Both have the latent's shape."""

    output: Tensor
    target: Tensor


class Denoiser:
    """Latents are [batch, channels, *space] of any rank, and sigmas [batch]."""

    def __init__(self, view: DiffusionModel, patcher: ModelPatcher, device: torch.device) -> None:
        self.view = view
        self.patcher = patcher
        self.device = device
        self.schedule = Schedule(patcher)
        self.family_names = self.schedule.family_names
        self.name = self.family_names[0]  # of the model's family, for messages
        self._sampling = view.model_sampling
        # This refiner's latent format doubles the first frame, and joins each pair of frames along the channels.
        self._joined_frames = 2 if "HunyuanImage21Refiner" in self.family_names else 1
        self._options = patcher.model_options["transformer_options"]

    def noise_shape(self, sample: Sample) -> tuple[int, ...]:
        """With as many values as the sample's clean latent."""
        if self._joined_frames == 1:
            return tuple(sample.latent.shape)
        batch, channels, frames, height, width = sample.latent.shape
        return batch, 2 * channels, (frames + 1) // 2, height, width

    def clean_latent(self, sample: Sample) -> Tensor:
        """The sample's latent on the device, with the axes and scale that the model works in."""
        latent = upload(self._checked_latent(sample), self.device)
        self.view.latent_shapes = list(sample.streams or [latent.shape])  # newer ComfyUI scales audio by these
        return self.view.process_latent_in(latent)

    def scaled_latent(self, sample: Sample) -> Tensor:
        """In its format's scale, in the shape of its noise and on the CPU. Any thread may call this."""
        return self.view.latent_format.process_in(self._checked_latent(sample).cpu()).reshape(self.noise_shape(sample))

    def _checked_latent(self, sample: Sample) -> Tensor:
        """A copy, with the axes that the latent format expects."""
        latent = sample.latent.to(torch.float32, copy=True)
        latent_format = self.view.latent_format
        channels = latent_format.latent_channels // self._joined_frames
        if sample.streams is None and latent.shape[1] != channels:
            raise ValueError(
                f"{sample.name} has a latent of {latent.shape[1]} channels, but {self.name} takes "
                f"{channels}. Encode the dataset with the VAE that belongs to this model."
            )
        if latent_format.latent_dimensions == 3 and latent.ndim == 4:
            latent = latent.unsqueeze(2)  # a picture is one frame
        return latent

    def conditions(self, sample: Sample, clean: Tensor, guidance: float | None) -> Conditions:
        """A `guidance` of None is that of Flux Disable Guidance. The sample's conditioning may set its own."""
        embedding, extras = map_leaves(sample.conditioning, Tensor, without_inference_mode)
        vision = extras.get("clip_vision_output")
        if isinstance(vision, dict):  # as the cache holds it
            extras["clip_vision_output"] = SimpleNamespace(**vision)
        conds = {"positive": comfy.sampler_helpers.convert_cond([[embedding, {"guidance": guidance, **extras}]])}

        # Inpaint and edit models fall back on `latent_image`, so all of the real latent would give the answer away.
        zeros = torch.zeros_like(clean)
        given = zeros
        denoise_mask = None
        if sample.denoise_mask is not None:
            denoise_mask = upload(sample.denoise_mask.clone(), self.device).view_as(clean)
            given = clean * (denoise_mask == 0)
        shapes = list(sample.streams or [zeros.shape])
        with self._sizes_embedded_beside(extras.get("pooled_output")):
            conds = comfy.samplers.process_conds(
                self.view, zeros, conds, self.device, given, denoise_mask, seed=0, latent_shapes=shapes
            )

        (entry,) = conds["positive"]
        conditions = {key: cond.process_cond(batch_size=1, area=None) for key, cond in entry["model_conds"].items()}
        if denoise_mask is not None:
            conditions[_SAMPLERS_MASK] = comfy.conds.CONDRegular(denoise_mask)
        return conditions

    @staticmethod
    def can_batch(first: Conditions, second: Conditions) -> bool:
        """Stricter than the sampler, which repeats text to a common length and so changes most models."""
        if not comfy.samplers.cond_equal_size(first, second):
            return False
        return all(first[key].size() == second[key].size() for key in first)

    def predict(self, clean: Tensor, noise: Tensor, sigma: Tensor, conditions: Sequence[Conditions]) -> Prediction:
        """Noises the clean latents, and runs the model on them."""
        if "MiniMaxH3" in self.family_names and len(self.view.latent_shapes) > 1:
            return self._predict_audio_and_video(clean, noise, sigma, conditions)
        noisy = self._sampling.noise_scaling(sigma, noise, clean)
        noisy = self._with_given_parts(noisy, clean, noise, sigma, conditions)
        if isinstance(self._sampling, sampling.V_PREDICTION_DDPM):
            noisy = noisy / (1 + sampling.reshape_sigma(sigma, noisy.ndim) ** 2).sqrt()

        # ComfyUI returns denoised = offset + slope * output. The target is the output that would give the clean latent.
        one = clean.new_ones(len(clean), *[1] * (clean.ndim - 1))
        zero = torch.zeros_like(one)
        slope = self._sampling.calculate_denoised(sigma, one, zero)
        offset = self._sampling.calculate_denoised(sigma, zero, noisy)
        output = (self.denoise(noisy, sigma, conditions) - offset) / slope
        target = (clean - offset) / slope
        return Prediction(output, target)

    def denoise(
        self, noisy: Tensor, sigma: Tensor, conditions: Sequence[Conditions], sample_sigmas: Tensor | None = None
    ) -> Tensor:
        """The model's estimate of the clean latent. A few models look up their next step in `sample_sigmas`."""
        arguments = comfy.samplers.cond_cat(conditions)
        arguments.pop(_SAMPLERS_MASK, None)
        arguments = map_leaves(arguments, Tensor, lambda tensor: upload(tensor, self.device))
        options = {
            **self._options,
            "cond_or_uncond": [0],
            "sigmas": sigma,
            "sample_sigmas": self._sampling.sigmas.flip(0) if sample_sigmas is None else sample_sigmas,
        }
        return self.view.apply_model(noisy, sigma, transformer_options=options, **arguments)

    def _predict_audio_and_video(
        self, clean: Tensor, noise: Tensor, sigma: Tensor, conditions: Sequence[Conditions]
    ) -> Prediction:
        """MiniMax H3 is a flow model whose audio has a sigma of its own, which it derives from the video's.

        The latent is [1, 1, values], with the video first. ComfyUI maps the audio's velocity onto the video's
        schedule, and that is undone here.
        """
        import comfy.ldm.minimax.model as minimax

        network = self.view.diffusion_model
        shifts = [
            self._options.get(f"minimax_h3_sigma_shift_{stream}", getattr(network, f"sigma_shift_{stream}"))
            for stream in ("video", "audio")
        ]
        video_values = conditions[0]["latent_shapes"].cond[0].numel()
        is_video = torch.arange(clean.shape[-1], device=clean.device) < video_values
        audio_sigma = minimax.time_shift_sigma(sigma, *shifts)
        target = noise - clean

        if hasattr(self.view, "audio_scale"):  # newer ComfyUI scales the audio latent, and takes one sigma
            noisy = self._with_given_parts(torch.lerp(clean, noise, sigma), clean, noise, sigma, conditions)
            velocity = (noisy - self.denoise(noisy, sigma, conditions)) / sigma
            gain = torch.where(is_video, 1, 1 + (self.view.audio_scale() - 1) * audio_sigma)
            return Prediction(velocity / gain, target / gain)

        noisy = torch.lerp(clean, noise, torch.where(is_video, sigma, audio_sigma))
        slope = torch.where(is_video, 1, minimax.time_shift_slope(sigma, *shifts))
        velocity = (noisy - self.denoise(noisy, sigma, conditions)) / (sigma * slope)
        return Prediction(velocity, target)

    def _sizes_embedded_beside(self, pooled: Tensor | None) -> AbstractContextManager[object]:
        """SDXL embeds a picture's sizes on the host, and would fetch a text encoder's pooled output to join them."""
        embedder = getattr(self.view, "embedder", None)
        if embedder is None or pooled is None or pooled.is_cpu:
            return nullcontext()
        return embedder.register_forward_hook(lambda module, args, output: upload(output, pooled.device))

    def _with_given_parts(
        self, noisy: Tensor, clean: Tensor, noise: Tensor, sigma: Tensor, conditions: Sequence[Conditions]
    ) -> Tensor:
        """What the model is given, such as a first frame, is as a sampler would hold it."""
        if _SAMPLERS_MASK not in conditions[0]:
            return noisy
        mask = torch.cat([own[_SAMPLERS_MASK].cond for own in conditions])
        given = self.view.scale_latent_inpaint(x=noisy, sigma=sigma, noise=noise, latent_image=clean, denoise_mask=mask)
        return torch.lerp(given, noisy, mask)
