"""Generates with ComfyUI's own samplers: from a MODEL, or from the private view in the middle of a run."""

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
from .protocols import CLIP, VAE, Conditioning, ModelPatcher, TextEmbedding
from .schedule import Schedule
from .view import without_inference_mode

SAMPLERS = comfy.samplers.KSampler.SAMPLERS
SCHEDULERS = comfy.samplers.KSampler.SCHEDULERS


@dataclass(frozen=True)
class SamplingRequest:
    """The inputs of a KSampler and of its empty latent, for one picture or video clip."""

    positive: Conditioning
    negative: Conditioning
    vae: VAE
    size: tuple[int, int, int]  # width, height, frames
    seed: int
    steps: int
    cfg: float
    sampler: str
    scheduler: str

    def shape(self, patcher: ModelPatcher) -> tuple[int, ...]:
        """The latent's shape: [1, channels, height, width], or [1, channels, time, height, width]."""
        width, height, frames = self.size
        latent_format = patcher.get_model_object("latent_format")
        stride = round(self.vae.spacial_compression_encode())
        space = (height // stride, width // stride)
        if latent_format.latent_dimensions != 3:
            return 1, latent_format.latent_channels, *space
        ratio = self.vae.downscale_ratio
        time = ratio[0](frames) if isinstance(ratio, tuple) else 1
        return 1, latent_format.latent_channels, time, *space

    def noise(self, patcher: ModelPatcher) -> Tensor:
        """The noise that KSampler draws for this seed."""
        return torch.randn(self.shape(patcher), generator=torch.Generator().manual_seed(self.seed))


def encode_prompt(clip: CLIP, text: str) -> list[TextEmbedding]:
    """What CLIP Text Encode gives."""
    require_clip(clip)
    return clip.encode_from_tokens_scheduled(clip.tokenize(text))


class _ViewGuider(comfy.samplers.CFGGuider):
    """Classifier-free guidance on the private view, one prompt at a time.

    The stock guider would load the whole model onto the GPU. This one leaves the weights where training has put them.
    """

    def __init__(self, denoiser: Denoiser, request: SamplingRequest) -> None:
        super().__init__(denoiser.patcher)
        self._denoiser = denoiser
        self.inner_model = denoiser.view
        self.cfg = request.cfg
        self.conds = {
            "positive": comfy.sampler_helpers.convert_cond(
                map_leaves(request.positive, Tensor, without_inference_mode)
            ),
            "negative": comfy.sampler_helpers.convert_cond(
                map_leaves(request.negative, Tensor, without_inference_mode)
            ),
        }

    def predict_noise(
        self, x: Tensor, timestep: Tensor, model_options: dict[str, Any], seed: int | None = None
    ) -> Tensor:
        """Despite ComfyUI's names, this takes a sigma and returns the denoised latent."""
        management.throw_exception_if_processing_interrupted()
        sample_sigmas = model_options["transformer_options"]["sample_sigmas"]
        positive = self._denoise("positive", x, timestep, sample_sigmas)
        if self.cfg != 1 or model_options.get("disable_cfg1_optimization"):
            negative = self._denoise("negative", x, timestep, sample_sigmas)
        else:
            negative = torch.zeros_like(x)
        return comfy.samplers.cfg_function(
            self.inner_model,
            positive,
            negative,
            self.cfg,
            x,
            timestep,
            model_options,
            self.conds["positive"],
            self.conds["negative"],
        )

    def _denoise(self, prompt: str, x: Tensor, sigma: Tensor, sample_sigmas: Tensor) -> Tensor:
        model_conds = self.conds[prompt][0]["model_conds"]
        conditions = {key: cond.process_cond(batch_size=1, area=None) for key, cond in model_conds.items()}
        return self._denoiser.denoise(x, sigma, [conditions], sample_sigmas)


def sample_view(denoiser: Denoiser, request: SamplingRequest) -> Tensor:
    """Generate a latent from the model that is being trained, with its adapters as they are now."""
    require("sampling")
    device = denoiser.device
    ksampler = comfy.samplers.KSampler(denoiser.patcher, request.steps, device, request.sampler, request.scheduler, 1.0)
    noise = request.noise(denoiser.patcher).to(device)
    # By position, because a pack that wraps this method may give the parameters other names.
    latent = _ViewGuider(denoiser, request).inner_sample(
        noise,
        torch.zeros_like(noise),  # latent_image
        device,
        comfy.samplers.sampler_object(request.sampler),
        ksampler.sigmas.to(device),
        None,  # denoise_mask
        None,  # callback
        True,  # disable_pbar
        request.seed,
        [noise.shape],  # latent_shapes
    )
    return latent.cpu()


def sample_model(patcher: ModelPatcher, request: SamplingRequest) -> Tensor:
    """Generate a latent from a MODEL, as KSampler does."""
    require("sampling")
    noise = request.noise(patcher)
    return comfy.sample.sample(
        patcher,
        noise,
        request.steps,
        request.cfg,
        request.sampler,
        request.scheduler,
        request.positive,
        request.negative,
        torch.zeros_like(noise),  # latent_image
        seed=request.seed,
        disable_pbar=True,
    )


@torch.inference_mode()
def denoise_model(patcher: ModelPatcher, sample: Sample, noisy: Tensor, sigma: float, guidance: float) -> Tensor:
    """One prediction of the clean latent, with the MODEL loaded and run as by a sampler, and then unloaded."""
    device = patcher.load_device
    noisy = noisy.to(device)
    shapes = list(sample.streams or [noisy.shape])
    embedding, extras = sample.conditioning
    conds = {"positive": comfy.sampler_helpers.convert_cond([[embedding, {"guidance": guidance, **extras}]])}
    options = comfy.model_patcher.create_model_options_clone(patcher.model_options)
    options["transformer_options"]["sample_sigmas"] = Schedule(patcher).sigmas.flip(0).to(device)
    try:
        management.load_models_gpu([patcher], memory_required=patcher.memory_required(noisy.shape))
        patcher.pre_run()
        patcher.model.latent_shapes = shapes
        conds = comfy.samplers.process_conds(
            patcher.model, noisy, conds, device, torch.zeros_like(noisy), None, seed=0, latent_shapes=shapes
        )
        sigmas = torch.tensor([sigma], device=device)
        denoised = comfy.samplers.calc_cond_batch(patcher.model, [conds["positive"]], noisy, sigmas, options)[0]
        return denoised.cpu()
    finally:
        patcher.cleanup()
        management.unload_all_models()


@torch.inference_mode()
def decode(vae: VAE, latents: Sequence[Tensor]) -> list[Tensor]:
    """Pixels [frames, height, width, channels] for each latent. The VAE leaves the GPU afterwards."""
    try:
        return [vae.decode(latent).flatten(0, -4) for latent in latents]
    finally:
        management.unload_all_models()
