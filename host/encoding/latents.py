"""Turns the LATENT and CONDITIONING values of any node into training examples."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import NamedTuple

import comfy.utils
import torch
from torch import Tensor

from ...dataset.data import (
    ConditioningEntry,
    Data,
    EncodedPrompt,
    Example,
    InMemory,
    Role,
    Variant,
    Visual,
    is_denoised,
)
from ...dataset.given import EditChoices
from ...dataset.items import spread
from ...runtime.tree import map_leaves
from ..conditioning.table import workflow_of
from ..protocols import Conditioning, Latent, ModelPatcher
from .visuals import denoise_mask, streams_of

# Conditioning that only a sampler acts on. The model never sees it, so training would silently ignore it.
_SAMPLER_KEYS = {"control": "a ControlNet", "gligen": "GLIGEN", "hooks": "hooks", "area": "an area", "mask": "a mask"}

_CODES = "audio_codes"
_CODES_NOTE = (
    "The conditioning's audio codes are not used, since they describe another song. To save time, turn "
    "`generate_audio_codes` off."
)

type Streams = tuple[Tensor, ...]  # each with a batch axis of one. Video with audio has two.


class _Row(NamedTuple):
    streams: Streams
    denoise_masks: Streams  # empty without a noise mask


def data_from_latents(
    latents: Sequence[Latent], conditionings: Sequence[Conditioning], role: Role, negatives: Sequence[Conditioning] = ()
) -> Data:
    def as_released() -> Data:
        """Release 0.1.0 passed over noise masks, and kept audio codes."""
        unmasked: list[Latent] = [{"samples": latent["samples"]} for latent in latents]
        return Data(tuple(examples_from_latents(unmasked, conditionings, role)))

    def complete(patcher: ModelPatcher) -> Data:
        if not workflow_of(patcher.model, EditChoices()).invents_codes:
            return replace(data, complete=None)
        examples = examples_from_latents(latents, _without_codes(conditionings), role, _without_codes(negatives))
        return Data(tuple(examples), as_released=as_released, notes=(_CODES_NOTE,))

    has_codes = any(_CODES in extras for conditioning in conditionings for _, extras in conditioning)
    has_masks = any("noise_mask" in latent for latent in latents)
    data = Data(
        tuple(examples_from_latents(latents, conditionings, role, negatives)),
        as_released=as_released if has_masks else None,
        complete=complete if has_codes else None,
    )
    return data


def examples_from_latents(
    latents: Sequence[Latent], conditionings: Sequence[Conditioning], role: Role, negatives: Sequence[Conditioning] = ()
) -> list[Example]:
    """An example for each row of each LATENT. A conditioning can serve one row, one LATENT or all of them."""
    batches = [_split_latent(latent) for latent in latents]
    rows = [row for batch in batches for row in batch]

    def one_each(values: Sequence[Conditioning], what: str) -> list[EncodedPrompt]:
        entries = [_only_entry(conditioning, number) for number, conditioning in enumerate(values, 1)]
        prompts = [EncodedPrompt(text) for entry in entries for text in _split_entry(entry)]
        return spread(prompts, [len(batch) for batch in batches], "latents", what)

    texts = one_each(conditionings, "conditionings")
    unconditional = one_each(negatives, "negatives") if negatives else [None] * len(rows)
    return [
        _example(f"Latent {number}", row, text, negative, role)
        for number, (row, text, negative) in enumerate(zip(rows, texts, unconditional, strict=True), 1)
    ]


def _without_codes(conditionings: Sequence[Conditioning]) -> list[Conditioning]:
    return [
        [(embedding, {key: value for key, value in extras.items() if key != _CODES}) for embedding, extras in entries]
        for entries in conditionings
    ]


def _split_latent(latent: Latent) -> list[_Row]:
    streams = streams_of(latent["samples"])
    masks = []
    if "noise_mask" in latent:
        for stream, mask in zip_longest(streams, streams_of(latent["noise_mask"])[: len(streams)]):
            masks.append(torch.ones(stream.shape) if mask is None else denoise_mask(mask, stream.shape))
    return [
        _Row(tuple(stream[row : row + 1] for stream in streams), tuple(mask[row : row + 1] for mask in masks))
        for row in range(len(streams[0]))
    ]


def _only_entry(conditioning: Conditioning, number: int) -> ConditioningEntry:
    """Refuse a CONDITIONING that needs a sampler to have its effect."""
    if len(conditioning) != 1:
        raise ValueError(
            f"Conditioning {number} blends {len(conditioning)} prompts, as Conditioning (Combine) does. "
            "Give each latent one prompt, as a list."
        )
    embedding, extras = conditioning[0]
    for key, description in _SAMPLER_KEYS.items():
        if extras.get(key) is not None:
            raise ValueError(f"Conditioning {number} carries {description}, which Graft cannot train with. Remove it.")
    return embedding, extras


def _split_entry(entry: ConditioningEntry) -> list[InMemory]:
    """An entry for each row of the embedding. Tensors of another batch size are shared by all the rows."""
    embedding, _ = entry
    batch_size = 1 if embedding is None else len(embedding)
    size = 0 if embedding is None else embedding.shape[1:].numel()

    def take_row(row: int) -> ConditioningEntry:
        def select(tensor: Tensor) -> Tensor:
            return tensor[row : row + 1] if tensor.shape[:1] == (batch_size,) else tensor

        return map_leaves(entry, Tensor, select)

    return [InMemory(take_row(row), size) for row in range(batch_size)]


def _example(name: str, row: _Row, text: EncodedPrompt, negative: EncodedPrompt | None, role: Role) -> Example:
    # The keys of `visual` are fields of `Sample`, and are part of a run's identity.
    latent = _packed(row.streams)
    visual: Visual = {"latent": latent}
    if len(row.streams) > 1:
        visual["streams"] = tuple(stream.shape for stream in row.streams)
    if not latent.isfinite().all():
        raise ValueError(f"{name} holds NaN or infinite values. Encode it with the VAE in fp32.")
    if row.denoise_masks:
        visual["denoise_mask"] = _packed(row.denoise_masks)
        if not is_denoised(visual["denoise_mask"]).any():
            raise ValueError(f"{name} has a noise mask that is nowhere 1, so it leaves nothing to learn.")
    variant = Variant(InMemory(visual, latent.nbytes), (text,), unconditional=negative)
    return Example(name, (variant,), tuple(latent.shape), role)


def _packed(streams: Streams) -> Tensor:
    """Several streams become [1, 1, values]."""
    return comfy.utils.pack_latents(streams)[0] if len(streams) > 1 else streams[0]
