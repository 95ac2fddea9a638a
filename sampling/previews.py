"""Pictures and clips of the adapter as it is now."""

import io
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import torch
from PIL import Image
from torch import Tensor

from ..host.protocols import CLIP, VAE, Conditioning
from ..host.sampling import SamplingRequest, decode, encode_prompt, sample_view
from ..storage import digest, write_whole
from ..training.memory import MemoryManager
from ..training.model import TrainableModel
from .settings import PreviewSettings

_FRAMES_PER_SECOND = 16


@dataclass(frozen=True, eq=False)
class Previews:
    """What the Preview Settings node gives. Its prompts are encoded, so that the CLIP can stay off the GPU."""

    settings: PreviewSettings
    clip: CLIP
    vae: VAE
    conditioning: Mapping[str, Conditioning]  # by prompt, the negative one included

    @classmethod
    def prepare(cls, settings: PreviewSettings, clip: CLIP, vae: VAE) -> Self:
        if not settings.prompt_list:
            raise ValueError("Type at least one prompt into `prompts`.")
        prompts = *settings.prompt_list, settings.negative
        return cls(settings, clip, vae, {prompt: encode_prompt(clip, prompt) for prompt in prompts})

    @property
    def key(self) -> str:
        """Differs whenever the pictures would."""
        return digest(self.settings.model_dump(exclude={"every"}))[:8]

    def requests(self) -> list[SamplingRequest]:
        """One for each prompt."""
        settings = self.settings
        return [
            SamplingRequest(
                positive=self.conditioning[prompt],
                negative=self.conditioning[settings.negative],
                vae=self.vae,
                size=(settings.width, settings.height, settings.frames),
                seed=settings.seed,
                steps=settings.steps,
                cfg=settings.cfg,
                sampler=settings.sampler,
                scheduler=settings.scheduler,
            )
            for prompt in settings.prompt_list
        ]


def render(
    model: TrainableModel, memory: MemoryManager, previews: Previews, folder: Path, step: int
) -> dict[str, Path]:
    """Samples from the model in mid-run, and writes a file for each prompt."""
    with torch.no_grad(), model.network.without_helper():
        if model.text_encoder:
            encoded = {prompt: [model.text_encoder.encode(prompt)] for prompt in previews.conditioning}
            previews = replace(previews, conditioning=encoded)
        latents = [
            memory.between_steps(sample_view, model.context.denoiser, request) for request in previews.requests()
        ]
    clips = memory.between_steps(decode, previews.vae, latents)

    folder.mkdir(exist_ok=True)
    files = {}
    for number, (prompt, frames) in enumerate(zip(previews.settings.prompt_list, clips, strict=True)):
        extension, content = _encode_file(to_pictures(frames))
        files[prompt] = folder / f"{step:06}_{number}_{previews.key}.{extension}"
        write_whole(files[prompt], content, durable=False)
    return files


def to_pictures(frames: Tensor) -> list[Image.Image]:
    """From [frames, height, width, channels] in 0..1."""
    pixels = (frames[..., :3].float().cpu() * 255).round().byte()
    return [Image.fromarray(frame.numpy()) for frame in pixels]


def _encode_file(pictures: list[Image.Image]) -> tuple[str, bytes]:
    """A PNG, or for a clip an animated WebP."""
    first, *rest = pictures
    content = io.BytesIO()
    if not rest:
        first.save(content, "png", compress_level=3)
        return "png", content.getvalue()
    first.save(content, "webp", save_all=True, append_images=rest, duration=1000 // _FRAMES_PER_SECOND, quality=90)
    return "webp", content.getvalue()
