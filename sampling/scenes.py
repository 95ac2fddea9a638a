"""Turns what a preview is made from into a KSampler's inputs, as ComfyUI's own workflow for the model would."""

from dataclasses import dataclass, replace

import torch

from ..dataset.given import Given, Song
from ..host.conditioning import Conditioner
from ..host.conditioning.geometry import is_for_audio
from ..host.encoding.visuals import streams_of
from ..host.protocols import CLIP, VAE, Conditioning, ModelPatcher
from ..host.sampling import LatentDict, SamplingRequest, encode_prompt
from .settings import PreviewSettings
from .sources import Source

_DEFAULT_SECONDS = 10.0


@dataclass(frozen=True, eq=False)
class Scene:
    """One preview, ready to sample."""

    caption: str
    request: SamplingRequest
    fps: float
    # The positive and the negative prompt, each if a text encoder that trains can encode it again by itself.
    prompts: tuple[str | None, str | None] = (None, None)


@dataclass(frozen=True)
class SceneMaker:
    model: ModelPatcher
    settings: PreviewSettings
    conditioner: Conditioner
    clip: CLIP
    vae: VAE

    def make(self, source: Source) -> Scene:
        settings = self.settings
        given = self._given(source)
        latent = source.latent
        negative = source.negative

        if source.positive is None:
            positive, own_latent = self.conditioner.for_sampling(source.prompt, given)
            negative = negative or self.conditioner.for_sampling(settings.negative, given)[0]
            if latent and "noise_mask" in own_latent:
                raise ValueError(
                    "This model is given its frames in the latent, which `latent` would replace. Disconnect that, or "
                    "put the frames into it with the model's own node."
                )
            latent = latent or dict(own_latent)
        else:
            positive = source.positive
            negative = negative or encode_prompt(self.clip, settings.negative)
            latent = latent or dict(self.conditioner.for_sampling("", given)[1])

        request = SamplingRequest(
            positive=positive,
            negative=negative,
            latent=latent,
            seed=settings.seed,
            steps=settings.steps,
            cfg=settings.cfg,
            sampler=settings.sampler,
            scheduler=settings.scheduler,
            denoise=settings.denoise,
        )
        if source.latent:
            self._check_channels(request)
        _, extras = positive[0]
        return Scene(source.prompt, request, fps=extras.get("frame_rate") or self.conditioner.fps)

    def with_prompts(self, scene: Scene, source: Source) -> Scene:
        """For Text Settings."""
        positive = self._if_text_alone(source.prompt, scene.request.positive) if source.positive is None else None
        negative = self._if_text_alone(self.settings.negative, scene.request.negative) if not source.negative else None
        return replace(scene, prompts=(positive, negative))

    def _if_text_alone(self, prompt: str, conditioning: Conditioning) -> str | None:
        """None if the text encoder also saw pictures, lyrics or a template of the workflow's own."""
        embedding, _ = conditioning[0]
        plain, _ = encode_prompt(self.clip, prompt)[0]
        is_same = embedding is not None and embedding.shape == plain.shape and torch.allclose(embedding, plain)
        return prompt if is_same else None

    def _given(self, source: Source) -> Given:
        settings = self.settings
        given = Given(
            width=settings.width,
            height=settings.height,
            frames=settings.frames,
            controls=source.controls,
            control_video=source.control_video,
            first_frame=source.first_frame,
            last_frame=source.last_frame,
            song=Song(lyrics=settings.lyrics.strip()),
        )
        if is_for_audio(self.vae):
            return replace(given, seconds=settings.seconds or self._seconds_of(source.latent))
        return self._at_the_size_of(source.latent, given) if source.latent else given

    def _seconds_of(self, latent: LatentDict | None) -> float:
        if latent is None:
            return _DEFAULT_SECONDS
        stride = latent.get("downscale_ratio_temporal") or self.vae.spacial_compression_encode()
        return streams_of(latent["samples"])[-1].shape[-1] * stride / self.vae.audio_sample_rate

    def _at_the_size_of(self, latent: LatentDict, given: Given) -> Given:
        """Some models take their pictures at the size of the latent."""
        pictures = streams_of(latent["samples"])[0]
        if pictures.ndim < 4:
            raise ValueError("`latent` holds audio, but `vae` is for pictures.")
        stride = latent.get("downscale_ratio_spacial") or round(self.vae.spacial_compression_encode())
        ratio = self.vae.upscale_ratio
        frames = ratio[0](pictures.shape[2]) if pictures.ndim == 5 and isinstance(ratio, tuple) else 1
        return replace(given, width=pictures.shape[-1] * stride, height=pictures.shape[-2] * stride, frames=frames)

    def _check_channels(self, request: SamplingRequest) -> None:
        start = request.start(self.model)
        channels = self.model.get_model_object("latent_format").latent_channels
        if not start.is_nested and start.shape[1] != channels:
            raise ValueError(
                f"`latent` has {start.shape[1]} channels, but this model takes {channels}. Encode it with the VAE "
                "that belongs to the model."
            )
