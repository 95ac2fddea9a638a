"""Class images: what the base model makes of some prompts, as data."""

from dataclasses import replace
from typing import Any

from ..dataset.cache import Cache, key_of
from ..dataset.data import Data, EncodedPrompt, Example, InMemory, Role, Variant
from ..dataset.media.cuts import Progress
from ..host import folders
from ..host.identity import clip_identity, fingerprint
from ..host.sampling import sample_model
from .previews import Previews


def encoded_prompt(conditioning: Any, prompt: str, clip: Any) -> EncodedPrompt:
    tokens, extras = conditioning[0]
    return EncodedPrompt(
        InMemory((tokens, extras), tokens.numel(), (clip_identity(clip), prompt, clip.tokenize(prompt))), prompt
    )


def class_images(
    model: Any, drawing: Previews, count: int, role: Role, progress: Progress, first: int = 0, stride: int = 1
) -> Data:
    """Latents straight from the sampler, each cached as soon as it is made. The prompts take turns."""
    settings, recipes, identity = drawing.settings, drawing.recipes(), fingerprint(model)
    texts = [encoded_prompt(drawing.conditioning[prompt], prompt, drawing.clip) for prompt in settings.lines]
    negative, how = (
        encoded_prompt(recipes[0].negative, settings.negative, drawing.clip).key,
        settings.model_dump(exclude={"prompts", "negative", "seed", "every"}),
    )
    cache, examples = Cache(folders.cache(), f"class images {identity}"), []
    try:
        for number in range(first, count, stride):
            text, recipe = (
                texts[number % len(texts)],
                replace(recipes[number % len(texts)], seed=(settings.seed + number) % 2**64),
            )
            if not cache.find(key := key_of(identity, text.key, negative, how, recipe.seed)):
                if not (latent := sample_model(model, recipe).float()).isfinite().all():
                    raise ValueError(f"The model gave NaN or infinite values for {text.prompt!r}.")
                cache.store(key, {"latent": latent})
            bucket = tuple(recipe.shape(model))
            examples.append(Example(f"Class image {number + 1}", (Variant(cache[key], (text,)),), bucket, role))
            progress(number + 1, count)
    finally:
        cache.close()
    return Data(tuple(examples), keeps=(cache,))
