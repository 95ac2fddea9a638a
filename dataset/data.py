"""Encoded data: what Train LoRA takes.

`Data` holds `Example`s. An example has a `Variant` for each flip, and a variant an `EncodedPrompt` for each form of
its caption. Those only refer to tensors, which mostly stay on disk. A `Sample` is one variant and one prompt, loaded.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NotRequired, Protocol, TypedDict, get_args

import numpy as np
import torch
from torch import Tensor

from ..storage import digest
from .given import EditChoices, Input
from .media.cuts import Cut
from .options import Options, Role

ROLES: tuple[Role, ...] = get_args(Role)
_SIZE_CLASS_RANGE = 0.7  # its smallest size, against its largest
_MOST_SIZE_CLASSES = 4  # each is measured before training

# One entry of a CONDITIONING: the text embedding [1, tokens, width], and the model's other inputs by name.
type ConditioningEntry = tuple[Tensor | None, dict[str, Any]]
# Of the networks that made some data, each under the name of its input, such as `vae`. See host/signatures.py.
type Signatures = tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class Sample:
    """A latent with its conditioning, loaded and ready for a training step."""

    name: str
    latent: Tensor  # [1, channels, ...] as the VAE gives it, with any number of axes
    conditioning: ConditioningEntry
    streams: tuple[torch.Size, ...] | None = None  # the shape of each part, if the latent packs video and audio
    mask: Tensor | None = None  # each place's weight in the loss: [latent height, latent width], or packed
    denoise_mask: Tensor | None = None  # as a sampler's, in the latent's shape. Under 1, the model is given the latent.
    is_silent: bool = False  # its audio stream only fills a place, and has no loss
    prompt: str | None = None  # what the text encoder read
    size: float = math.inf  # as its `Visual` is stored. It selects the memory plan.
    keys: tuple[str, str] = ("", "")  # of its `Visual` and its prompt


def is_denoised(denoise_mask: Tensor) -> Tensor:
    """Where nothing of the latent is given. A mask that was resized may be just short of 1."""
    return denoise_mask > 0.999


class Visual(TypedDict):
    """The part of a sample that does not depend on the caption. The keys are stored in the cache: never rename one."""

    latent: Tensor
    extras: NotRequired[dict[str, object]]  # added to the conditioning, such as the latents of control pictures
    streams: NotRequired[tuple[torch.Size, ...]]
    mask: NotRequired[Tensor]
    denoise_mask: NotRequired[Tensor]
    is_silent: NotRequired[bool]


class Stored(Protocol):
    """A value that is loaded on demand: a cache `Entry`, or an `InMemory`."""

    @property
    def key(self) -> str:
        """A hash that identifies the value."""

    @property
    def size(self) -> int:
        """For finding the largest sample. A `Visual` gives its bytes."""

    def load(self) -> Any: ...


@dataclass(frozen=True)
class InMemory:
    """A value that another node made, and that stays in memory."""

    value: object
    size: int
    # What the value was computed from, if known. It makes a better key, since the value differs between devices.
    source: object = None

    @cached_property
    def key(self) -> str:
        return digest(self.source or self.value)

    def load(self) -> Any:
        return self.value


@dataclass(frozen=True, slots=True)
class EncodedPrompt:
    """The text encoder's output for one prompt."""

    entry: Stored  # loads a `ConditioningEntry`
    prompt: str | None = None  # None if the text is unknown, or the encoder also saw pictures or lyrics

    @property
    def key(self) -> str:
        return self.entry.key


@dataclass(frozen=True, slots=True)
class Variant:
    """An example as it is, or flipped, with every prompt that may go with it."""

    visual: Stored  # loads a `Visual`
    texts: tuple[EncodedPrompt, ...]  # the forms of the caption, which a step draws from evenly
    no_text: EncodedPrompt | None = None  # the empty caption, for caption dropout
    class_text: EncodedPrompt | None = None  # with the class words in place of the trigger, for prior preservation
    unconditional: EncodedPrompt | None = None  # what guidance moves away from. Latents from other nodes may have none.

    @property
    def all_texts(self) -> tuple[EncodedPrompt, ...]:
        """A run's identity lists their keys in this order."""
        texts = (*self.texts, self.no_text, self.class_text)
        return tuple(text for text in texts if text is not None)

    def sample(self, name: str, text: EncodedPrompt) -> Sample:
        """Load this variant's tensors, conditioned on `text`."""
        visual: Visual = self.visual.load()
        embedding, extras = text.entry.load()
        return Sample(
            name=name,
            latent=visual["latent"],
            conditioning=(embedding, extras | visual.get("extras", {})),
            streams=tuple(map(torch.Size, visual["streams"])) if "streams" in visual else None,
            mask=visual.get("mask"),
            denoise_mask=visual.get("denoise_mask"),
            is_silent=visual.get("is_silent", False),
            prompt=text.prompt,
            size=self.visual.size,
            keys=(self.visual.key, text.key),
        )


@dataclass(frozen=True, slots=True)
class Example:
    """One picture, clip or latent at one size. An epoch shows it `repeats` times."""

    name: str
    variants: tuple[Variant, ...]
    bucket: tuple[int, ...]  # examples in one bucket have latents of one shape, and can run as one batch
    role: Role = "train"
    repeats: int = 1
    caption_dropout: float = 0
    caption: str = ""
    options: Options | None = None  # None for latents from other nodes
    direction: tuple[EncodedPrompt, EncodedPrompt, float] | None = None  # of a slider: towards, away from, how far
    cut: Cut | None = None  # None for latents from other nodes
    twin_of: str = ""  # the name of the first file in its group of near-duplicates, if it is in one
    inputs: frozenset[Input] = frozenset()  # what the model gets of its cut
    # A digest of what its variants were encoded from, which is the same on any GPU. Empty if that is unknown.
    source: str = ""

    @staticmethod
    def of(cut: Cut, variants: tuple[Variant, ...], caption: str, inputs: frozenset[Input]) -> "Example":
        options = cut.item.options
        return Example(
            name=cut.item.name,
            variants=variants,
            bucket=cut.bucket,
            role=options.role,
            repeats=options.repeats,
            caption_dropout=options.caption_dropout,
            caption=caption,
            options=options,
            cut=cut,
            inputs=inputs,
        )

    def choose(self, rng: np.random.Generator) -> tuple[int, EncodedPrompt]:
        """Draw the index of a variant and one of that variant's prompts, with caption dropout."""
        # Always three draws in this order, or a half-done run would continue with other samples.
        index = int(rng.integers(len(self.variants)))
        variant = self.variants[index]
        text = variant.texts[rng.integers(len(variant.texts))]
        drop_caption = rng.random() < self.caption_dropout
        if drop_caption and variant.no_text is not None:
            return index, variant.no_text
        return index, text


@dataclass(frozen=True, eq=False)
class Data:
    """The examples of every role."""

    examples: tuple[Example, ...]
    keep_alive: tuple[object, ...] = ()  # keeps the examples' caches alive, so that their entries are not evicted
    # Gives the examples that release 0.1.0 made of the same inputs. None if there is no other way to read them.
    as_released: Callable[[], "Data"] | None = None
    # Takes a MODEL, and adds the conditioning that depends on it. None if there is none, or it has been added.
    complete: Callable[[Any], "Data"] | None = None
    notes: tuple[str, ...] = ()  # for the user: what the model gets, and what was given and is not used
    edit_choices: EditChoices | None = None  # if any were made, so that previews can follow them
    signatures: Signatures = ()

    @staticmethod
    def join(parts: Sequence["Data"]) -> "Data":
        def as_released() -> Data:
            return Data.join([part.as_released() if part.as_released else part for part in parts])

        def complete(model: object) -> Data:
            return Data.join([part.for_model(model) for part in parts])

        examples = tuple(example for part in parts for example in part.examples)
        return Data(
            examples,
            keep_alive=tuple(parts),
            as_released=as_released if any(part.as_released for part in parts) else None,
            complete=complete if any(part.complete for part in parts) else None,
            notes=tuple(dict.fromkeys(note for part in parts for note in part.notes)),
            edit_choices=next((part.edit_choices for part in parts if part.edit_choices), None),
            signatures=tuple(dict.fromkeys(signature for part in parts for signature in part.signatures)),
        )

    def changed(self, change: Callable[["Data"], Iterable[Example]]) -> "Data":
        """With the examples that `change` makes of these."""
        earlier = self.as_released
        as_released = (lambda: earlier().changed(change)) if earlier else None
        complete = (lambda model: self.for_model(model).changed(change)) if self.complete else None
        return replace(self, examples=tuple(change(self)), as_released=as_released, complete=complete)

    def signed(self, *more: tuple[str, str]) -> "Data":
        """With the signatures of further networks that took part."""
        return Data.join([self, Data((), signatures=more)])

    def for_model(self, model: object) -> "Data":
        """As that MODEL trains on it. This may run the VAE, and refuses what the model cannot be given."""
        return self.complete(model) if self.complete else self

    @property
    def is_slider(self) -> bool:
        return any(example.direction or example.role == "opposite" for example in self.examples)

    def with_role(self, role: Role) -> list[Example]:
        return [example for example in self.examples if example.role == role]

    def largest(self) -> Sample:
        """The sample that needs the most memory: the largest latent, and among equals the longest prompt."""

        def size(candidate: tuple[Example, EncodedPrompt]) -> tuple[int, int]:
            example, text = candidate
            return example.variants[0].visual.size, text.entry.size

        candidates = ((example, text) for example in self.examples for text in example.variants[0].texts)
        example, text = max(candidates, key=size)
        return example.variants[0].sample(example.name, text)

    def by_size(self) -> list["Data"]:
        """The examples in a few classes of about equal size, from the largest down. Buckets of one area share one."""
        classes: list[list[Example]] = []
        limit = math.inf
        for example in sorted(self.examples, key=lambda example: -example.variants[0].visual.size):
            size = example.variants[0].visual.size
            if size < limit and len(classes) < _MOST_SIZE_CLASSES:
                classes.append([])
                limit = _SIZE_CLASS_RANGE * size
            classes[-1].append(example)
        return [Data(tuple(examples)) for examples in classes]
