"""Pictures, clips and sound of the adapter as it is now."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor

from ..host.conditioning import decode_sound
from ..host.conditioning.geometry import is_for_audio
from ..host.denoiser import Denoiser
from ..host.encoding.visuals import streams_of
from ..host.preview_lora import PreviewLora
from ..host.protocols import VAE, Conditioning
from ..host.sampling import Samples, SamplingRequest, decoding, sample_view, split_batch, without_guides
from ..storage import write_whole
from ..training.memory import MemoryManager
from ..training.model import TrainableModel
from ..training.network import Network
from ..training.text_encoder import TextEncoder
from .experts import Expert
from .media import Media, MediaFile, to_pictures
from .scenes import Scene
from .scoring.descriptors import frames_across
from .scoring.reference import Reference
from .settings import PreviewSettings


@dataclass(frozen=True)
class Decoder:
    vae: VAE
    audio_vae: VAE | None = None

    def decode(self, scene: Scene, samples: Samples) -> Iterator[tuple[str, Media]]:
        """Each item of the batch, with its caption. Call it inside `decoding`."""
        items = split_batch(samples)
        for number, item in enumerate(items, 1):
            caption = scene.caption if len(items) == 1 else f"{scene.caption} ({number})"
            yield caption, self._media(scene, item)

    def _media(self, scene: Scene, item: Samples) -> Media:
        streams = streams_of(item)
        if is_for_audio(self.vae):
            return Media([], scene.fps, decode_sound(self.vae, streams[-1]))
        pixels = self.vae.decode(without_guides(streams[0], scene.request.positive))
        sound = decode_sound(self.audio_vae, streams[-1]) if self.audio_vae and item.is_nested else None
        return Media(to_pictures(pixels.flatten(0, -4)), scene.fps, sound)


@dataclass(frozen=True, eq=False)
class Previews:
    """A run's previews, encoded for its model."""

    settings: PreviewSettings
    key: str  # differs whenever the previews would
    scenes: Sequence[Scene]
    decoder: Decoder
    lora: PreviewLora | None = None
    other: Expert | None = None
    notes: Sequence[str] = ()
    reference: Reference | None = None  # what they are scored against

    @property
    def conditioning(self) -> dict[str, Conditioning]:
        """By prompt, all that a text encoder that trains has to encode again."""
        return {
            prompt: conditioning
            for scene in self.scenes
            for prompt, conditioning in zip(
                scene.prompts, (scene.request.positive, scene.request.negative), strict=True
            )
            if prompt is not None
        }


@dataclass(frozen=True)
class Rendered:
    caption: str
    path: Path
    frames: list[Image.Image]  # the picture, or those that stand for the clip


def render(
    model: TrainableModel,
    memory: MemoryManager,
    previews: Previews,
    folder: Path,
    step: int,
    other_adapter: Mapping[str, Tensor],
) -> list[Rendered]:
    """Samples from the model in mid-run, and writes a file for each preview."""
    with torch.no_grad():
        latents = _sample(model, memory, previews, other_adapter)
    files = memory.between_steps(decode, previews, latents)

    written = []
    for number, (caption, file, frames) in enumerate(files):
        path = folder / f"{step:06}_{number}_{previews.key}{file.suffix}"
        write_whole(path, file.content, durable=False)
        written.append(Rendered(caption, path, frames))
    return written


def decode(previews: Previews, latents: Sequence[Samples]) -> list[tuple[str, MediaFile, list[Image.Image]]]:
    with decoding():
        return [
            (caption, media.file(), frames_across(media.frames))
            for scene, samples in zip(previews.scenes, latents, strict=True)
            for caption, media in previews.decoder.decode(scene, samples)
        ]


def _sample(
    model: TrainableModel, memory: MemoryManager, previews: Previews, other_adapter: Mapping[str, Tensor]
) -> list[Samples]:
    expert = previews.other

    def own(requests: Sequence[SamplingRequest]) -> list[Samples]:
        return memory.between_steps(_sample_network, model.network, model.context.denoiser, previews.lora, requests)

    def other(requests: Sequence[SamplingRequest]) -> list[Samples]:
        assert expert is not None
        return memory.between_steps(_sample_other_expert, model, expert, other_adapter, requests)

    requests = [_with_trained_text(scene, model.text_encoder) for scene in previews.scenes]
    if expert is None:
        return own(requests)
    high, low = (other, own) if expert.goes_first else (own, other)
    if expert.handover == 0:
        return low(requests)
    latents = high([request.until(expert.handover) for request in requests])
    if expert.handover >= previews.settings.steps:
        return latents
    return low([request.continued(expert.handover, latent) for request, latent in zip(requests, latents, strict=True)])


def _sample_network(
    network: Network, denoiser: Denoiser, lora: PreviewLora | None, requests: Sequence[SamplingRequest]
) -> list[Samples]:
    with network.previewing(lora):
        return [sample_view(denoiser, request) for request in requests]


def _sample_other_expert(
    model: TrainableModel, expert: Expert, adapter: Mapping[str, Tensor], requests: Sequence[SamplingRequest]
) -> list[Samples]:
    with expert.opened(adapter, model.context.device, model.context.dtype) as (network, denoiser):
        return _sample_network(network, denoiser, expert.lora, requests)


def _with_trained_text(scene: Scene, text_encoder: TextEncoder | None) -> SamplingRequest:
    def encoded_again(prompt: str | None, conditioning: Conditioning) -> Conditioning:
        if text_encoder is None or prompt is None:
            return conditioning
        embedding, extras = text_encoder.encode(prompt)
        _, old_extras = conditioning[0]
        return [(embedding, old_extras | extras)]

    request = scene.request
    positive, negative = map(encoded_again, scene.prompts, (request.positive, request.negative))
    return replace(request, positive=positive, negative=negative)
