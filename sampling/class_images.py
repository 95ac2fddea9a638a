"""Class images for prior preservation: what the base model makes of some prompts, as data."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import Self

from ..dataset.cache import Cache, key_of
from ..dataset.data import Data, EncodedPrompt, Example, InMemory, Role, Variant
from ..dataset.media.cuts import Progress
from ..host import folders
from ..host.conditioning.geometry import empty_latent
from ..host.identity import clip_identity, fingerprint
from ..host.protocols import CLIP, VAE, Conditioning, ModelPatcher
from ..host.sampling import SamplingRequest, encode_prompt, sample_model
from ..host.signatures import clip_signature, model_signature
from ..storage import digest
from .settings import SamplerSettings


@dataclass(frozen=True, eq=False)
class ClassPrompts:
    """What Class Images draws from. Its prompts are encoded, so that the CLIP can stay off the GPU."""

    settings: SamplerSettings
    clip: CLIP
    vae: VAE
    conditioning: Mapping[str, Conditioning]  # by prompt, the negative and the empty one included

    @classmethod
    def encode(cls, settings: SamplerSettings, clip: CLIP, vae: VAE) -> Self:
        if not settings.prompt_list:
            raise ValueError("Type at least one prompt into `prompts`.")
        prompts = *settings.prompt_list, settings.negative, ""
        return cls(settings, clip, vae, {prompt: encode_prompt(clip, prompt) for prompt in prompts})


def encoded_prompt(conditioning: Conditioning, prompt: str, clip: CLIP) -> EncodedPrompt:
    """It is known by the CLIP and the prompt, since its own bits differ between devices."""
    embedding, extras = conditioning[0]
    assert embedding is not None
    source = clip_identity(clip), prompt, clip.tokenize(prompt)
    return EncodedPrompt(InMemory((embedding, extras), embedding.numel(), source), prompt)


def class_images(
    model: ModelPatcher,
    prompts: ClassPrompts,
    count: int,
    role: Role,
    progress: Progress,
    first: int = 0,
    stride: int = 1,
) -> Data:
    """Latents straight from the sampler, each cached as soon as it is made. The prompts take turns.

    With `first` and `stride`, it makes only one rank's share.
    """
    settings = prompts.settings
    prompt_list = settings.prompt_list
    texts = {prompt: encoded_prompt(encoded, prompt, prompts.clip) for prompt, encoded in prompts.conditioning.items()}
    negative = texts[settings.negative]
    empty = {"samples": empty_latent(model, prompts.vae, settings.width, settings.height, settings.frames)}
    sampler_settings = settings.model_dump(exclude={"prompts", "negative", "seed"})
    bucket = tuple(empty["samples"].shape)
    model_identity = fingerprint(model)
    tokens = {prompt: digest(prompt, prompts.clip.tokenize(prompt)) for prompt in texts}

    examples = []
    with closing(Cache(folders.cache(), f"class images {model_identity}")) as cache:
        for number in range(first, count, stride):
            prompt = prompt_list[number % len(prompt_list)]
            request = SamplingRequest(
                positive=prompts.conditioning[prompt],
                negative=prompts.conditioning[settings.negative],
                latent=empty,
                seed=(settings.seed + number) % 2**64,
                steps=settings.steps,
                cfg=settings.cfg,
                sampler=settings.sampler,
                scheduler=settings.scheduler,
            )
            key = key_of(model_identity, texts[prompt].key, negative.key, sampler_settings, request.seed)
            if not cache.find(key):
                latent = sample_model(model, request).float()
                if not latent.isfinite().all():
                    raise ValueError(f"The model gave NaN or infinite values for {prompt!r}.")
                cache.store(key, {"latent": latent})
            variant = Variant(cache[key], (texts[prompt],), unconditional=texts[""])
            source = key_of(tokens[prompt], tokens[settings.negative], sampler_settings, request.seed)
            examples.append(Example(f"Class image {number + 1}", (variant,), bucket, role, source=source))
            progress(number + 1, count)
    signatures = ("model", model_signature(model)), ("clip", clip_signature(prompts.clip))
    return Data(tuple(examples), keep_alive=(cache,), signatures=signatures)
