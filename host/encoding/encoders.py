"""Encodes pictures, video, sound and captions with the user's VAE and CLIP, as the model's own workflow would."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from ...dataset.data import Visual
from ...dataset.given import EditChoices, Given, Sound
from ...dataset.media.cuts import Geometry
from ..conditioning import Conditioner
from ..conditioning.geometry import geometry
from ..conditioning.parts import Parts
from ..conditioning.sound import encode_sound
from ..conditioning.table import likely_workflow, reads_clip_vision, released_workflow, workflow_of
from ..identity import clip_identity, encoder_identity, vae_identity
from ..interfaces import require
from ..protocols import CLIP, VAE, ClipVision, DiffusionModel, TextEmbedding
from ..signatures import clip_signature, encoder_signature, vae_signature
from .identities import Identities, ReleasedIdentities
from .prompts import Prompts
from .visuals import with_audio, with_noise_mask


def require_clip(clip: CLIP | None) -> None:
    if clip is None:
        raise ValueError("The `clip` input is empty: this checkpoint holds no text encoder. Use Load CLIP.")


def _signatures(parts: Parts) -> Iterator[tuple[str, str]]:
    assert parts.clip
    yield "vae", vae_signature(parts.vae)
    yield "clip", clip_signature(parts.clip)
    if parts.audio_vae:
        yield "audio_vae", vae_signature(parts.audio_vae)
    if parts.clip_vision:
        yield "clip_vision", encoder_signature(parts.clip_vision.patcher)


@dataclass(frozen=True)
class Encoders:
    """Pixels are [count, height, width, 3] in 0..1."""

    parts: Parts
    choices: EditChoices
    identities: Identities
    tokenizer: str  # the name of its class

    @classmethod
    def of(
        cls,
        vae: VAE,
        clip: CLIP,
        audio_vae: VAE | None = None,
        clip_vision: ClipVision | None = None,
        choices: EditChoices | None = None,
    ) -> Self:
        """With the workflow that the CLIP suggests."""
        require("encoding")
        require_clip(clip)
        if clip.apply_hooks_to_conds or clip.patcher.forced_hooks:
            raise ValueError("The CLIP carries hooks, which Graft cannot train with. Connect it from before them.")
        geometry(vae, audio_vae)  # which refuses the wrong VAEs
        choices = choices or EditChoices()
        tokenizer = type(clip.tokenizer).__name__
        parts = Parts(clip, vae, audio_vae, clip_vision)
        identities = Identities(
            vae=vae_identity(vae),
            clip=clip_identity(clip),
            audio_vae=vae_identity(audio_vae) if audio_vae else None,
            clip_vision=encoder_identity(clip_vision.patcher) if clip_vision else None,
            workflow=likely_workflow(tokenizer, choices),
            prompts=Prompts(clip),
            signatures=tuple(_signatures(parts)),
        )
        return cls(parts, choices, identities, tokenizer)

    def without_clip(self) -> Self:
        """So that ComfyUI can free the text encoder, which has nothing left to do."""
        return replace(self, parts=replace(self.parts, clip=None))

    def for_model(self, model: DiffusionModel) -> Self:
        """With that model's own workflow."""
        identities = replace(self.identities, workflow=workflow_of(model, self.choices))
        if reads_clip_vision(model):
            return replace(self, identities=identities)
        parts = replace(self.parts, clip_vision=None)
        return replace(self, parts=parts, identities=replace(identities, clip_vision=None))

    @cached_property
    def geometry(self) -> Geometry:
        return geometry(self.parts.vae, self.parts.audio_vae, self.identities.workflow.scales_controls)

    @property
    def as_released(self) -> tuple[Identities, Geometry]:
        workflow = released_workflow(self.tokenizer, self.choices)
        identities = ReleasedIdentities(**vars(replace(self.identities, workflow=workflow)))
        return identities, replace(self.geometry, full_size_controls=workflow.scales_controls, sound="none")

    def escape_brackets(self, caption: str) -> str:
        return self.identities.prompts.escape_brackets(caption)

    def overflow(self, caption: str) -> str:
        return self.identities.prompts.overflow(caption)

    def encode_pictures(self, pictures: Tensor) -> Tensor:
        """The latents of separate pictures of one size."""
        vae = self.parts.vae
        if vae.latent_dim == 3:  # a video VAE would read the batch as the frames of one clip
            return torch.cat([vae.encode(picture) for picture in pictures.split(1)])
        return vae.encode(pictures)

    def encode_video(self, frames: Tensor) -> Tensor:
        """The latent of one video clip: [1, channels, time, height, width]."""
        if self.parts.vae.not_video:  # without a batch axis, this VAE would read the frames as separate pictures
            frames = frames[None]
        return self.parts.vae.encode(frames)

    def encode_sound(self, sound: Sound) -> Tensor:
        return encode_sound(self.parts.vae, sound)

    def conditioned(self, visual: Visual, given: Given, soundtrack: Sound | None) -> Visual:
        conditioner = self._conditioner
        if given.seconds:  # an audio file, whose conditioning is all in its text
            return visual
        extras, latent = conditioner.without_text(given, visual["latent"])
        if "clip_vision_output" in extras:
            # As a dict, which the cache can store, and without the hidden states of every layer, which are large.
            extras["clip_vision_output"] = dict(vars(extras["clip_vision_output"]), all_hidden_states=None)
        visual = with_noise_mask({**visual, "extras": extras}, latent)
        if soundtrack is None and not conditioner.workflow.always:
            return visual

        empty = conditioner.empty_audio(given)
        if empty is None:
            return visual
        if soundtrack is None:
            return {**with_audio(visual, empty["samples"]), "is_silent": True}
        assert self.parts.audio_vae
        audio = encode_sound(self.parts.audio_vae, soundtrack, spare_positions=1)
        return with_audio(visual, audio[tuple(map(slice, empty["samples"].shape))])  # as long as the workflow's

    def text(self, caption: str, given: Given) -> TextEmbedding:
        if self.parts.clip is None:
            raise RuntimeError("The cache has lost some encoded captions. Run again, and they are encoded anew.")
        return self._conditioner.text(self.escape_brackets(caption), given)

    @property
    def _conditioner(self) -> Conditioner:
        return Conditioner(self.identities.workflow, self.parts)
