"""Runs a model's workflow: whole for sampling, and for a dataset as a pass of the VAE and one of the text encoder."""

from dataclasses import dataclass, replace
from typing import Self

import comfy.sample
import torch
from torch import Tensor

from ...dataset.data import ConditioningEntry
from ...dataset.given import EditChoices, Given, Input
from ..protocols import CLIP, VAE, ClipVision, Conditioning, Latent, ModelPatcher, TextEmbedding
from .geometry import empty_latent, frame_rate, longest_seconds
from .parts import Parts, run_node
from .table import family_name, reads_clip_vision, workflow_of
from .visual_steps import Conditioned
from .workflow import Workflow

_DEFAULT_FPS = 25.0  # ComfyUI's, for a model that is told the rate


class _BlankClip:
    """Stands in for the CLIP, to get only the latents out of a node that also encodes text."""

    def tokenize(self, *args: object, **kwargs: object) -> None:
        return None

    def encode_from_tokens_scheduled(self, tokens: None) -> list[list[object]]:
        return [[None, {}]]


class _BlankVae:
    """Stands in for the VAE, to get only the text out of such a node. Without one, some read pictures otherwise."""

    def encode(self, pixels: Tensor) -> Tensor:
        return torch.empty(0)


@dataclass(frozen=True)
class Conditioner:
    workflow: Workflow
    parts: Parts
    model: ModelPatcher | None = None  # only for sampling

    @classmethod
    def for_model(
        cls,
        model: ModelPatcher,
        vae: VAE,
        clip: CLIP,
        audio_vae: VAE | None = None,
        clip_vision: ClipVision | None = None,
        choices: EditChoices | None = None,
    ) -> Self:
        workflow = workflow_of(model.model, choices or EditChoices())
        clip_vision = clip_vision if reads_clip_vision(model.model) else None
        return cls(workflow, Parts(clip, vae, audio_vae, clip_vision), model)

    @property
    def fps(self) -> float:
        return frame_rate(self.parts.vae) or _DEFAULT_FPS

    def for_sampling(self, prompt: str, given: Given) -> Conditioned:
        """A CONDITIONING and a LATENT for KSampler."""
        assert self.model
        workflow = self.workflow
        offered = given.inputs | ({Input.SOUND} if self.parts.audio_vae else set())
        name = family_name(self.model.model)
        workflow.check(offered, len(given.controls), name, "the preview")
        if offered - workflow.takes:
            raise ValueError(f"The preview has {min(offered - workflow.takes)}, which {name} does not take.")

        if workflow.is_audio_only:
            given = replace(given, seconds=given.seconds or longest_seconds(self.parts.vae))
            return workflow.text(self.parts, prompt, given), self._empty_sound(given)

        given = replace(given, fps=given.fps or self.fps)
        empty = empty_latent(self.model, self.parts.vae, given.width, given.height, given.frames)
        conditioning, latent = self._run(self.parts, prompt, given, {"samples": empty})
        audio = self.empty_audio(given)
        if audio is not None:
            node = "comfy_extras.nodes_lt:LTXVConcatAVLatent"
            latent = run_node(node, video_latent=latent, audio_latent=audio)[0]
        return conditioning, latent

    def without_text(self, given: Given, latent: Tensor) -> tuple[dict[str, object], Latent]:
        """What the VAE adds to the conditioning, and what the workflow makes of this latent."""
        conditioning, changed = self._run(replace(self.parts, clip=_BlankClip()), "", given, {"samples": latent})
        _, extras = conditioning[0]
        return extras, changed

    def text(self, prompt: str, given: Given) -> TextEmbedding:
        """Its extras may hold empty latents, in the places that those of `without_text` take."""
        entry: ConditioningEntry = self.workflow.text(replace(self.parts, vae=_BlankVae()), prompt, given)[0]
        embedding, extras = entry
        assert embedding is not None
        return embedding, extras

    def empty_audio(self, given: Given) -> Latent | None:
        return self.workflow.empty_audio(self.parts, given) if self.workflow.empty_audio else None

    def _run(self, parts: Parts, prompt: str, given: Given, latent: Latent) -> Conditioned:
        workflow = self.workflow
        conditioning: Conditioning = workflow.text(parts, prompt, given)
        if given.inputs or workflow.always:
            conditioning, latent = workflow.visual(parts, conditioning, latent, given)
        if given.controls and workflow.reference_method:
            node = "comfy_extras.nodes_flux:FluxKontextMultiReferenceLatentMethod"
            conditioning = run_node(
                node, conditioning=conditioning, reference_latents_method=workflow.reference_method
            )[0]
        if given.frames > 1:  # models that are not told the rate pass it over
            node = "comfy_extras.nodes_lt:LTXVConditioning"
            conditioning = run_node(node, positive=conditioning, negative=conditioning, frame_rate=given.fps)[0]
        return conditioning, latent

    def _empty_sound(self, given: Given) -> Latent:
        """Fitted to the model as KSampler fits it, since one node serves several VAEs."""
        latent = self.empty_audio(given)
        assert latent is not None
        ratio = latent.get("downscale_ratio_temporal")
        return {"samples": comfy.sample.fix_empty_latent_channels(self.model, latent["samples"], None, ratio)}
