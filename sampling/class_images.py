"""Class images for prior preservation: what the base model makes of some prompts, as data."""

from contextlib import closing
from dataclasses import replace

from ..dataset.cache import Cache, key_of
from ..dataset.data import Data, EncodedPrompt, Example, InMemory, Role, Variant
from ..dataset.media.cuts import Progress
from ..host import folders
from ..host.identity import clip_identity, fingerprint
from ..host.protocols import CLIP, Conditioning, ModelPatcher
from ..host.sampling import sample_model
from .previews import Previews


def encoded_prompt(conditioning: Conditioning, prompt: str, clip: CLIP) -> EncodedPrompt:
    """It is known by the CLIP and the prompt, since its own bits differ between devices."""
    embedding, extras = conditioning[0]
    assert embedding is not None
    source = clip_identity(clip), prompt, clip.tokenize(prompt)
    return EncodedPrompt(InMemory((embedding, extras), embedding.numel(), source), prompt)


def class_images(
    model: ModelPatcher, previews: Previews, count: int, role: Role, progress: Progress, first: int = 0, stride: int = 1
) -> Data:
    """Latents straight from the sampler, each cached as soon as it is made. The prompts take turns.

    With `first` and `stride`, it makes only one rank's share.
    """
    settings = previews.settings
    requests = previews.requests()
    texts = [encoded_prompt(previews.conditioning[prompt], prompt, previews.clip) for prompt in settings.prompt_list]
    negative = encoded_prompt(previews.conditioning[settings.negative], settings.negative, previews.clip)
    sampler_settings = settings.model_dump(exclude={"prompts", "negative", "seed", "every"})
    model_identity = fingerprint(model)

    examples = []
    with closing(Cache(folders.cache(), f"class images {model_identity}")) as cache:
        for number in range(first, count, stride):
            text = texts[number % len(texts)]
            request = replace(requests[number % len(texts)], seed=(settings.seed + number) % 2**64)
            key = key_of(model_identity, text.key, negative.key, sampler_settings, request.seed)
            if not cache.find(key):
                latent = sample_model(model, request).float()
                if not latent.isfinite().all():
                    raise ValueError(f"The model gave NaN or infinite values for {text.prompt!r}.")
                cache.store(key, {"latent": latent})
            variant = Variant(cache[key], (text,))
            examples.append(Example(f"Class image {number + 1}", (variant,), tuple(request.shape(model)), role))
            progress(number + 1, count)
    return Data(tuple(examples), keep_alive=(cache,))
