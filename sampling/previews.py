"""Pictures and clips of the adapter as it is now."""

import io
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from ..host.sampling import Recipe, decode, encode_prompt, sample_view
from ..storage import digest, write_whole
from ..training.context import TrainingContext
from ..training.settings import PreviewSettings


@dataclass(frozen=True, eq=False)
class Previews:
    """What the Preview Settings node gives. Its prompts are encoded, so that the CLIP can stay off the card."""

    settings: PreviewSettings
    clip: Any
    vae: Any
    conditioning: dict[str, Any]  # by prompt

    @classmethod
    def prepare(cls, settings: PreviewSettings, clip: Any, vae: Any) -> "Previews":
        if not settings.lines:
            raise ValueError("Type at least one prompt into `prompts`.")
        return cls(
            settings, clip, vae, {text: encode_prompt(clip, text) for text in (*settings.lines, settings.negative)}
        )

    @property
    def key(self) -> str:
        return digest(self.settings.model_dump(exclude={"every"}))[:8]

    def recipes(self) -> list[Recipe]:
        s, negative = self.settings, self.conditioning[self.settings.negative]
        common = self.vae, (s.width, s.height, s.frames), s.seed, s.steps, s.cfg, s.sampler, s.scheduler
        return [Recipe(self.conditioning[prompt], negative, *common) for prompt in s.lines]


def pictures(frames: Tensor) -> list[Image.Image]:
    return [Image.fromarray(frame.numpy()) for frame in (frames[..., :3].float().cpu() * 255).round().byte()]


def render(context: TrainingContext, previews: Previews, folder: Path, step: int) -> list[dict[str, str]]:
    """Write a file for each prompt, and return their names with the prompts."""
    with torch.no_grad(), context.network.without_helper():
        if text := context.text:
            previews = replace(previews, conditioning={p: [list(text.encode(p))] for p in previews.conditioning})
        latents = [context.memory.with_room(sample_view, context.denoiser, recipe) for recipe in previews.recipes()]
    clips = context.memory.with_room(decode, previews.vae, latents)
    folder.mkdir(exist_ok=True)
    made = []
    for number, (prompt, frames) in enumerate(zip(previews.settings.lines, clips, strict=True)):
        (first, *rest), content = pictures(frames), io.BytesIO()
        if rest:
            first.save(content, "webp", save_all=True, append_images=rest, duration=1000 // 16, quality=90)
        else:
            first.save(content, "png", compress_level=3)
        name = f"{step:06}_{number}_{previews.key}.{'webp' if rest else 'png'}"
        write_whole(folder / name, content.getvalue(), durable=False)
        made.append({"file": name, "prompt": prompt})
    return made
