"""Generates with ComfyUI's own samplers: from a MODEL, or from the private view in mid-run."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import comfy.model_management as management
import comfy.model_patcher
import comfy.sample
import comfy.sampler_helpers
import comfy.samplers
import torch
from torch import Tensor

from ..dataset.data import Sample
from ..runtime.tree import map_leaves
from .denoiser import Denoiser
from .encoding.encoders import require_clip
from .interfaces import require
from .schedule import Schedule
from .view import usable

SAMPLERS, SCHEDULERS = comfy.samplers.KSampler.SAMPLERS, comfy.samplers.KSampler.SCHEDULERS


@dataclass(frozen=True)
class Recipe:
    positive: Any
    negative: Any
    vae: Any
    size: tuple[int, int, int]  # width, height, frames
    seed: int
    steps: int
    cfg: float
    sampler: str
    scheduler: str

    def shape(self, patcher: Any) -> tuple[int, ...]:
        (width, height, frames), form = self.size, patcher.get_model_object("latent_format")
        stride, ratio = round(self.vae.spacial_compression_encode()), self.vae.downscale_ratio
        time = [ratio[0](frames) if isinstance(ratio, tuple) else 1] if form.latent_dimensions == 3 else []
        return 1, form.latent_channels, *time, height // stride, width // stride

    def noise(self, patcher: Any) -> Tensor:
        """As KSampler draws it."""
        return torch.randn(self.shape(patcher), generator=torch.Generator().manual_seed(self.seed))


def encode_prompt(clip: Any, text: str) -> Any:
    require_clip(clip)
    return clip.encode_from_tokens_scheduled(clip.tokenize(text))


class _Guider(comfy.samplers.CFGGuider):
    """Runs the view as it is placed, one prompt at a time, where the stock guider would load the model."""

    def __init__(self, denoiser: Denoiser, recipe: Recipe) -> None:
        super().__init__(denoiser.patcher)
        self._denoiser, self.inner_model, self.cfg = denoiser, denoiser.view, recipe.cfg
        sides = {"positive": recipe.positive, "negative": recipe.negative}
        self.conds = {k: comfy.sampler_helpers.convert_cond(map_leaves(v, Tensor, usable)) for k, v in sides.items()}

    def predict_noise(self, x: Tensor, timestep: Tensor, model_options: Any = None, seed: Any = None) -> Tensor:
        def denoised(side: str) -> Tensor:
            conds = self.conds[side][0]["model_conds"]
            conditions = {key: cond.process_cond(batch_size=1, area=None) for key, cond in conds.items()}
            schedule = model_options["transformer_options"]["sample_sigmas"]
            return self._denoiser.denoise(x, timestep, [conditions], schedule)

        management.throw_exception_if_processing_interrupted()
        guided = self.cfg != 1 or model_options.get("disable_cfg1_optimization")
        pair = denoised("positive"), denoised("negative") if guided else torch.zeros_like(x)
        sides = self.conds["positive"], self.conds["negative"]
        return comfy.samplers.cfg_function(self.inner_model, *pair, self.cfg, x, timestep, model_options, *sides)


def sample_view(denoiser: Denoiser, recipe: Recipe) -> Tensor:
    require("sampling")
    patcher, device = denoiser.patcher, denoiser.device
    sigmas = comfy.samplers.KSampler(patcher, recipe.steps, device, recipe.sampler, recipe.scheduler, 1.0).sigmas
    sigmas = sigmas.to(device)
    noise, sampler = recipe.noise(patcher).to(device), comfy.samplers.sampler_object(recipe.sampler)
    arguments = torch.zeros_like(noise), device, sampler, sigmas, None, None, True, recipe.seed, [noise.shape]
    return _Guider(denoiser, recipe).inner_sample(noise, *arguments).cpu()


def sample_model(patcher: Any, recipe: Recipe) -> Tensor:
    require("sampling")
    noise, sides = recipe.noise(patcher), (recipe.positive, recipe.negative)
    choices = recipe.steps, recipe.cfg, recipe.sampler, recipe.scheduler
    return comfy.sample.sample(
        patcher, noise, *choices, *sides, torch.zeros_like(noise), seed=recipe.seed, disable_pbar=True
    )


@torch.inference_mode()
def denoise_model(patcher: Any, sample: Sample, noisy: Tensor, sigma: float, guidance: float) -> Tensor:
    """One prediction, with the MODEL loaded and run as a sampler does it. The model leaves the card afterwards."""
    device, (text, extras) = patcher.load_device, sample.conditioning
    shapes, noisy = list(sample.streams or [noisy.shape]), noisy.to(device)
    conds = {"positive": comfy.sampler_helpers.convert_cond([[text, {"guidance": guidance, **extras}]])}
    options = comfy.model_patcher.create_model_options_clone(patcher.model_options)
    options["transformer_options"]["sample_sigmas"] = Schedule(patcher).sigmas.flip(0).to(device)
    try:
        management.load_models_gpu([patcher], memory_required=patcher.memory_required(noisy.shape))
        patcher.pre_run()
        patcher.model.latent_shapes = shapes
        conds = comfy.samplers.process_conds(
            patcher.model, noisy, conds, device, torch.zeros_like(noisy), None, seed=0, latent_shapes=shapes
        )
        level = torch.tensor([sigma], device=device)
        return comfy.samplers.calc_cond_batch(patcher.model, [conds["positive"]], noisy, level, options)[0].cpu()
    finally:
        patcher.cleanup()
        management.unload_all_models()


@torch.inference_mode()
def decode(vae: Any, latents: Sequence[Tensor]) -> list[Tensor]:
    """[frames, height, width, channels] for each. The VAE leaves the card afterwards."""
    try:
        return [vae.decode(latent).flatten(0, -4) for latent in latents]
    finally:
        management.unload_all_models()
