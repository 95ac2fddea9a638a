"""Turns the LATENT and CONDITIONING values of any node into examples."""

from collections.abc import Iterator, Sequence
from typing import Any

import comfy.utils
from torch import Tensor

from ...dataset.data import EncodedPrompt, Example, InMemory, Role, Variant
from ...dataset.items import spread
from ...runtime.tree import map_leaves

# Samplers act on these. The model never sees them, so training would pass over them in silence.
_SAMPLER_KEYS = {"control": "a ControlNet", "gligen": "GLIGEN", "hooks": "hooks", "area": "an area", "mask": "a mask"}


def _visuals(latent: dict[str, Any]) -> Iterator[dict[str, Any]]:
    samples = latent["samples"]
    streams = samples.unbind() if samples.is_nested else [samples]
    for row in zip(*(stream.split(1) for stream in streams), strict=True):
        packed, shapes = comfy.utils.pack_latents(row)
        yield {"latent": packed, "streams": tuple(shapes)} if len(row) > 1 else {"latent": row[0]}


def _entries(conditioning: Sequence[Any], number: int) -> list[InMemory]:
    if len(conditioning) != 1:
        raise ValueError(
            f"Conditioning {number} blends {len(conditioning)} prompts, as Conditioning (Combine) does. "
            "Give each latent one prompt, as a list."
        )
    tokens, extras = conditioning[0]
    for key, what in _SAMPLER_KEYS.items():
        if extras.get(key) is not None:
            raise ValueError(f"Conditioning {number} carries {what}, which Graft cannot train with. Remove it.")
    rows = 1 if tokens is None else len(tokens)

    def entry(row: int) -> InMemory:
        value = map_leaves((tokens, extras), Tensor, lambda t: t[row : row + 1] if t.shape[:1] == (rows,) else t)
        return InMemory(value, 0 if tokens is None else tokens[0].numel())

    return [entry(row) for row in range(rows)]


def pair(latents: Sequence[dict[str, Any]], conditionings: Sequence[Any], role: Role) -> list[Example]:
    batches = [list(_visuals(latent)) for latent in latents]
    visuals = [visual for batch in batches for visual in batch]
    texts = [entry for number, one in enumerate(conditionings, 1) for entry in _entries(one, number)]
    texts = spread(texts, [len(batch) for batch in batches], "latents", "conditionings")
    examples = []
    for number, (visual, text) in enumerate(zip(visuals, texts, strict=True), 1):
        latent = visual["latent"]
        if not latent.isfinite().all():
            raise ValueError(f"Latent {number} holds NaN or infinite values. Encode it with the VAE in fp32.")
        variant = Variant(InMemory(visual, latent.numel()), (EncodedPrompt(text),))
        examples.append(Example(f"Latent {number}", (variant,), tuple(latent.shape), role))
    return examples
