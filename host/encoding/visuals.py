"""Puts a sample's latent together as a sampler would hold it: with what the model is given, and with its audio."""

from typing import Any

import comfy.utils
import torch
from torch import Tensor

from ...dataset.data import Visual, is_denoised
from ..protocols import Latent


def streams_of(samples: Any) -> list[Tensor]:
    """The video and the audio of a nested latent, or else the latent alone."""
    return list(samples.unbind()) if samples.is_nested else [samples]


def denoise_mask(noise_mask: Tensor, shape: torch.Size) -> Tensor:
    """A LATENT's mask, of any size, as a sampler fits it to one stream."""
    return comfy.utils.reshape_mask(noise_mask, shape).float().contiguous()


def with_noise_mask(visual: Visual, start: Latent) -> Visual:
    """`start` is what the workflow would sample from. It may have further frames, which are guides."""
    if "noise_mask" not in start:
        return visual
    given = start["samples"]
    mask = denoise_mask(start["noise_mask"], given.shape)
    target = visual["latent"]
    with_guides = torch.cat([target, given[:, :, target.shape[2] :]], dim=2)
    return {**visual, "latent": torch.where(is_denoised(mask), with_guides, given), "denoise_mask": mask}


def with_audio(visual: Visual, audio: Tensor) -> Visual:
    """The latent and its masks become [1, 1, values], with the video first."""
    video = visual["latent"]
    latent, shapes = comfy.utils.pack_latents([video, audio.to(video)])
    packed: Visual = {**visual, "latent": latent, "streams": tuple(shapes)}

    def over_both(mask: Tensor) -> Tensor:
        return comfy.utils.pack_latents([mask.expand(video.shape), torch.ones(audio.shape)])[0]

    if "denoise_mask" in visual:
        packed["denoise_mask"] = over_both(visual["denoise_mask"])
    if "mask" in visual:
        packed["mask"] = over_both(visual["mask"])[0]
    return packed
