"""Turns the LATENT and CONDITIONING values of any node into training examples."""

from collections.abc import Sequence

import comfy.utils
from torch import Tensor

from ...dataset.data import ConditioningEntry, EncodedPrompt, Example, InMemory, Role, Variant
from ...dataset.items import spread
from ...runtime.tree import map_leaves
from ..protocols import Conditioning, Latent

# Conditioning that only a sampler acts on. The model never sees it, so training would silently ignore it.
_SAMPLER_KEYS = {"control": "a ControlNet", "gligen": "GLIGEN", "hooks": "hooks", "area": "an area", "mask": "a mask"}

# One row of a LATENT: a tensor for each stream, with a batch axis of one. Video with audio has two streams.
type Streams = tuple[Tensor, ...]


def examples_from_latents(
    latents: Sequence[Latent], conditionings: Sequence[Conditioning], role: Role
) -> list[Example]:
    """An example for each row of each LATENT. A conditioning can serve one row, one LATENT or all of them."""
    batches = [_split_latent(latent) for latent in latents]
    rows = [row for batch in batches for row in batch]

    texts: list[InMemory] = []
    for number, conditioning in enumerate(conditionings, 1):
        texts += _split_entry(_only_entry(conditioning, number))
    texts = spread(texts, [len(batch) for batch in batches], "latents", "conditionings")

    return [
        _example(f"Latent {number}", streams, text, role)
        for number, (streams, text) in enumerate(zip(rows, texts, strict=True), 1)
    ]


def _split_latent(latent: Latent) -> list[Streams]:
    samples = latent["samples"]
    streams = samples.unbind() if samples.is_nested else [samples]
    return list(zip(*(stream.split(1) for stream in streams), strict=True))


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


def _example(name: str, streams: Streams, text: InMemory, role: Role) -> Example:
    # The keys of `visual` are fields of `Sample`, and are part of a run's identity.
    if len(streams) > 1:
        latent, shapes = comfy.utils.pack_latents(streams)  # [1, 1, values of all the streams]
        visual = {"latent": latent, "streams": tuple(shapes)}
    else:
        latent = streams[0]
        visual = {"latent": latent}
    if not latent.isfinite().all():
        raise ValueError(f"{name} holds NaN or infinite values. Encode it with the VAE in fp32.")
    variant = Variant(InMemory(visual, latent.nbytes), (EncodedPrompt(text),))
    return Example(name, (variant,), tuple(latent.shape), role)
