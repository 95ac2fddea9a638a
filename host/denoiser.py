"""Runs any of ComfyUI's diffusion models on a noisy latent, the way that its samplers do."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import comfy.model_sampling as sampling
import comfy.sampler_helpers
import comfy.samplers
import torch
from torch import Tensor

from ..dataset.data import Sample
from ..runtime.tree import map_leaves
from .device import upload
from .schedule import Schedule
from .view import usable

type Conditions = dict[str, Any]  # the model's keyword arguments for one sample, as ComfyUI's COND objects


class Denoiser:
    def __init__(self, view: Any, patcher: Any, device: torch.device) -> None:
        self.view, self.patcher, self.device = view, patcher, device
        self._sampling = view.model_sampling
        self._options = patcher.model_options["transformer_options"]
        self.schedule = Schedule(patcher)
        self.lineage = self.schedule.lineage
        if isinstance(self._sampling, (sampling.IMG_TO_IMG, sampling.IMG_TO_IMG_FLOW)):
            raise ValueError(f"{self.lineage[0]} maps one picture to another without noise, so Graft cannot train it.")

    def clean(self, sample: Sample) -> Tensor:
        """The sample's latent on the device, with the axes and scale that the model works in."""
        latent, form = upload(sample.latent.to(torch.float32, copy=True), self.device), self.view.latent_format
        if sample.streams is None and latent.shape[1] != form.latent_channels:
            raise ValueError(
                f"{sample.name} has a latent of {latent.shape[1]} channels, but {self.lineage[0]} takes "
                f"{form.latent_channels}. Encode the dataset with the VAE that belongs to this model."
            )
        if form.latent_dimensions == 3 and latent.ndim == 4:
            latent = latent.unsqueeze(2)
        self.view.latent_shapes = list(sample.streams or [latent.shape])  # newer ComfyUI scales audio by these
        return self.view.process_latent_in(latent)

    def conditions(self, sample: Sample, clean: Tensor, guidance: float) -> Conditions:
        # Inpaint and edit models fall back on `latent_image`, so the real latent would give the answer away.
        dummy = torch.zeros_like(clean)
        text, extras = map_leaves(sample.conditioning, Tensor, usable)
        if isinstance(vision := extras.get("clip_vision_output"), dict):  # as the cache holds it
            extras["clip_vision_output"] = SimpleNamespace(**vision)
        entries = comfy.sampler_helpers.convert_cond([[text, {"guidance": guidance, **extras}]])
        free = None
        if sample.first_frame_given:
            free = torch.ones_like(clean)
            free[:, :, 0] = 0
        shapes = list(sample.streams or [dummy.shape])
        (entry,) = comfy.samplers.process_conds(
            self.view, dummy, {"positive": entries}, self.device, dummy, free, seed=0, latent_shapes=shapes
        )["positive"]
        self._check_nothing_is_ignored(sample, entry["model_conds"])
        return {key: cond.process_cond(batch_size=1, area=None) for key, cond in entry["model_conds"].items()}

    def _check_nothing_is_ignored(self, sample: Sample, conditions: Conditions) -> None:
        extras = sample.conditioning[1]
        if extras.get("reference_latents") and not any("ref" in key for key in conditions):
            raise ValueError(f"{sample.name} has a control picture, but {self.lineage[0]} is no edit model.")
        as_channels = "concat_latent_image" in extras and "c_concat" in conditions
        if sample.first_frame_given and not (as_channels or "denoise_mask" in conditions):
            raise ValueError(
                f"Graft cannot give {self.lineage[0]} the first frame of {sample.name}. Turn `first_frame` off, or "
                "build the conditioning with the model's own image-to-video node and use Dataset From Latents."
            )

    @staticmethod
    def can_batch(first: Conditions, second: Conditions) -> bool:
        """Stricter than the sampler, which repeats text to a common length and so changes most models."""
        return comfy.samplers.cond_equal_size(first, second) and all(
            first[key].size() == second[key].size() for key in first
        )

    def error(self, clean: Tensor, noise: Tensor, sigma: Tensor, conditions: Sequence[Conditions]) -> Tensor:
        """The network's output minus the target that it was pretrained on: noise, velocity or sample."""
        if "MiniMaxH3" in self.lineage:
            return self._error_on_two_clocks(clean, noise, sigma, conditions)
        noisy = self._sampling.noise_scaling(sigma, noise, clean)
        free: Tensor | float = 1.0
        if "denoise_mask" in conditions[0] and conditions[0]["denoise_mask"].cond.ndim == clean.ndim:
            # Frames that the model is given stay as the sampler would hold them, and have no loss.
            free = torch.cat([one["denoise_mask"].cond for one in conditions]).to(clean)
            held = self.view.scale_latent_inpaint(x=noisy, sigma=sigma, noise=noise, latent_image=clean)
            noisy = torch.lerp(held, noisy, free)
        if isinstance(self._sampling, sampling.V_PREDICTION_DDPM):
            noisy = noisy / (1 + sampling.reshape_sigma(sigma, noisy.ndim) ** 2).sqrt()
        # The denoised sample is affine in the network's output, with this slope.
        one = clean.new_ones(len(clean), *[1] * (clean.ndim - 1))
        return (
            (self.denoise(noisy, sigma, conditions) - clean)
            * free
            / self._sampling.calculate_denoised(sigma, one, 0 * one)
        )

    def _error_on_two_clocks(
        self, clean: Tensor, noise: Tensor, sigma: Tensor, conditions: Sequence[Conditions]
    ) -> Tensor:
        """H3 derives its audio's noise level from the video's, and ComfyUI maps that stream onto the video's clock."""
        import comfy.ldm.minimax.model as minimax

        network = self.view.diffusion_model
        shifts = [
            self._options.get(f"minimax_h3_sigma_shift_{stream}", getattr(network, f"sigma_shift_{stream}"))
            for stream in ("video", "audio")
        ]
        video = torch.arange(clean.shape[-1], device=clean.device) < conditions[0]["latent_shapes"].cond[0].numel()
        audio_sigma = minimax.time_shift_sigma(sigma, *shifts)
        if hasattr(self.view, "audio_scale"):  # newer ComfyUI scales the audio latent, and takes one noise level
            audio_gain = 1 + (self.view.audio_scale() - 1) * audio_sigma
            noisy = torch.lerp(clean, noise, sigma)
            velocity = (noisy - self.denoise(noisy, sigma, conditions)) / sigma
            return (velocity - (noise - clean)) / torch.where(video, 1, audio_gain)
        noisy = torch.lerp(clean, noise, torch.where(video, sigma, audio_sigma))
        slope = torch.where(video, 1, minimax.time_shift_slope(sigma, *shifts))
        return (noisy - self.denoise(noisy, sigma, conditions)) / (sigma * slope) - (noise - clean)

    def denoise(
        self, noisy: Tensor, sigma: Tensor, conditions: Sequence[Conditions], sample_sigmas: Tensor | None = None
    ) -> Tensor:
        """`sample_sigmas` is the sampler's schedule, in which a few models look up their next step."""
        arguments = map_leaves(comfy.samplers.cond_cat(conditions), Tensor, lambda t: upload(t, self.device))
        options = {
            **self._options,
            "cond_or_uncond": [0],
            "sigmas": sigma,
            "sample_sigmas": self._sampling.sigmas.flip(0) if sample_sigmas is None else sample_sigmas,
        }
        return self.view.apply_model(noisy, sigma, transformer_options=options, **arguments)
