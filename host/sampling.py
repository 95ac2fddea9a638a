"""Generates with ComfyUI's own samplers: from a MODEL, or from the private view in the middle of a run."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Self

import comfy.model_management as management
import comfy.model_patcher
import comfy.nested_tensor
import comfy.sample
import comfy.sampler_helpers
import comfy.samplers
import torch
from torch import Tensor

from ..dataset.data import Sample
from ..runtime.tree import map_leaves
from .conditioning.parts import run_node
from .denoiser import Denoiser
from .device import upload
from .encoding.encoders import require_clip
from .interfaces import require
from .protocols import CLIP, VAE, Conditioning, ModelPatcher, TextEmbedding
from .schedule import Schedule
from .view import without_inference_mode

SAMPLERS = comfy.samplers.KSampler.SAMPLERS
SCHEDULERS = comfy.samplers.KSampler.SCHEDULERS

type Samples = Any  # a Tensor [batch, channels, *space], or ComfyUI's NestedTensor of a video and an audio stream
type LatentDict = dict[str, Any]  # a LATENT: `samples`, and perhaps `noise_mask`, `batch_index` and more

# What a CONDITIONING can carry that needs ComfyUI to load or patch a model, by its key.
_NEEDS_THE_PATCHER = {
    "control": "a ControlNet",
    "gligen": "GLIGEN",
    "hooks": "hooks",
    "additional_models": "another model",
}


@dataclass(frozen=True)
class SamplingRequest:
    """The inputs of a KSampler, or with the last two those of a KSampler (Advanced)."""

    positive: Conditioning
    negative: Conditioning
    latent: LatentDict
    seed: int
    steps: int
    cfg: float
    sampler: str
    scheduler: str
    denoise: float = 1
    first_step: int = 0  # after the first, no noise is added
    last_step: int | None = None  # before the end, noise is left over

    def until(self, step: int) -> Self:
        return replace(self, last_step=step)

    def continued(self, step: int, samples: Samples) -> Self:
        """The rest of the steps, from what `until` gave."""
        return replace(self, first_step=step, latent=self.latent | {"samples": samples})

    def sigmas(self, patcher: ModelPatcher) -> Tensor:
        """Of all the steps, descending: [steps + 1]."""
        return comfy.samplers.KSampler(patcher, self.steps, "cpu", self.sampler, self.scheduler, self.denoise).sigmas

    def start(self, patcher: ModelPatcher) -> Samples:
        """The latent's samples. An empty one is fitted to the model, as KSampler does."""
        ratios = self.latent.get("downscale_ratio_spacial"), self.latent.get("downscale_ratio_temporal")
        return comfy.sample.fix_empty_latent_channels(patcher, self.latent["samples"], *ratios)

    def noise(self, start: Samples) -> Samples:
        """The noise that KSampler draws. Like KSampler, it seeds the global generator, which some samplers use."""
        noise = comfy.sample.prepare_noise(start, self.seed, self.latent.get("batch_index"))
        return noise * 0 if self.first_step else noise


def split_batch(samples: Samples) -> list[Samples]:
    """Batches of one."""
    if not samples.is_nested:
        return list(samples.split(1))
    items = zip(*(stream.split(1) for stream in samples.unbind()), strict=True)
    return [comfy.nested_tensor.NestedTensor(streams) for streams in items]


def without_guides(video: Tensor, positive: Conditioning) -> Tensor:
    """LTX's guides are further frames at the end of the latent, which its workflow crops before decoding."""
    if not any(extras.get("keyframe_idxs") is not None for _, extras in positive):
        return video
    node = "comfy_extras.nodes_lt:LTXVCropGuides"
    return run_node(node, positive=positive, negative=positive, latent={"samples": video})[2]["samples"]


def encode_prompt(clip: CLIP, text: str) -> list[TextEmbedding]:
    """What CLIP Text Encode gives."""
    require_clip(clip)
    return clip.encode_from_tokens_scheduled(clip.tokenize(text))


def beyond_the_view(conditioning: Conditioning) -> list[str]:
    """In words, what this carries that `sample_view` cannot honour."""
    return [
        words
        for key, words in _NEEDS_THE_PATCHER.items()
        if any(extras.get(key) is not None for _, extras in conditioning)
    ]


class _ViewAsModel:
    """What ComfyUI's sampler takes for a loaded model. It is the private view, run on one entry at a time."""

    def __init__(self, denoiser: Denoiser) -> None:
        self._denoiser = denoiser
        self.current_patcher = _ViewAsPatcher(denoiser.patcher, self)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._denoiser.view, name)

    def memory_required(self, *args: object, **kwargs: object) -> float:
        """So the sampler never joins the positive and the negative into one batch."""
        return math.inf

    def get_writable_model(self, *args: object) -> None:
        """Newer ComfyUI would load a cache of keys and values, which counts on the real patcher."""

    def apply_model(self, x: Tensor, sigma: Tensor, transformer_options: dict[str, Any], **conds: object) -> Tensor:
        management.throw_exception_if_processing_interrupted()
        conds = map_leaves(conds, Tensor, lambda tensor: upload(tensor, self._denoiser.device))
        return self._denoiser.view.apply_model(x, sigma, transformer_options=transformer_options, **conds)


class _ViewAsPatcher:
    """The patcher that the view was made from, with the view as its model."""

    def __init__(self, patcher: ModelPatcher, model: _ViewAsModel) -> None:
        self._patcher = patcher
        self.model = model

    def __getattr__(self, name: str) -> Any:
        return getattr(self._patcher, name)

    def get_free_memory(self, device: torch.device) -> int:
        return 0


class _ViewGuider(comfy.samplers.CFGGuider):
    """The stock guider would load the whole model onto the GPU. This leaves the weights where training has put them."""

    def __init__(self, denoiser: Denoiser) -> None:
        self.inner_model = _ViewAsModel(denoiser)
        self._denoiser = denoiser
        super().__init__(self.inner_model.current_patcher)

    def outer_sample(
        self,
        noise: Tensor,
        latent_image: Tensor,
        sampler: object,
        sigmas: Tensor,
        denoise_mask: Tensor | None,
        callback: None,
        disable_pbar: bool,
        seed: int,
        latent_shapes: list[torch.Size],
    ) -> Tensor:
        device = self._denoiser.device
        self._denoiser.view.latent_shapes = latent_shapes
        # By position, because a pack that wraps this method may give the parameters other names.
        samples = self.inner_sample(
            noise.to(device, torch.float32),
            latent_image.to(device, torch.float32),
            device,
            sampler,
            sigmas.to(device),
            denoise_mask,
            callback,
            disable_pbar,
            seed,
            latent_shapes,
        )
        return samples.cpu()


def sample_view(denoiser: Denoiser, request: SamplingRequest) -> Samples:
    """Generate a latent from the model that is being trained, with its adapters as they are now."""
    require("sampling")
    guider = _ViewGuider(denoiser)
    guider.set_conds(*map_leaves([request.positive, request.negative], Tensor, without_inference_mode))
    guider.set_cfg(request.cfg)

    end = None if request.last_step is None else request.last_step + 1
    sigmas = request.sigmas(denoiser.patcher)[request.first_step : end]
    start = request.start(denoiser.patcher)
    with torch.random.fork_rng(devices=[]):
        return guider.sample(
            request.noise(start),
            start,
            comfy.samplers.sampler_object(request.sampler),
            sigmas,
            request.latent.get("noise_mask"),
            None,  # callback
            True,  # disable_pbar
            request.seed,
        )


def sample_model(patcher: ModelPatcher, request: SamplingRequest) -> Samples:
    """Generate a latent from a MODEL, as KSampler does."""
    require("sampling")
    start = request.start(patcher)
    return comfy.sample.sample(
        patcher,
        request.noise(start),
        request.steps,
        request.cfg,
        request.sampler,
        request.scheduler,
        request.positive,
        request.negative,
        start,
        denoise=request.denoise,
        start_step=request.first_step or None,
        last_step=request.last_step,
        noise_mask=request.latent.get("noise_mask"),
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


@contextmanager
def decoding() -> Iterator[None]:
    """Wraps the use of VAEs, which leave the GPU afterwards."""
    with torch.inference_mode():
        try:
            yield
        finally:
            management.unload_all_models()


def decode(vae: VAE, latents: Sequence[Tensor]) -> list[Tensor]:
    """Pixels [frames, height, width, channels] for each latent."""
    with decoding():
        return [vae.decode(latent).flatten(0, -4) for latent in latents]
