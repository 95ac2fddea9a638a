"""Encoded data: what Train LoRA takes."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol, get_args

import numpy as np
import torch
from torch import Tensor

from ..storage import digest
from .options import Options, Role

ROLES: tuple[Role, ...] = get_args(Role)

# One entry of a CONDITIONING: the text embedding [1, tokens, width], and all else that the model is given, by name.
type ConditioningEntry = tuple[Tensor | None, dict[str, Any]]


@dataclass(frozen=True)
class Sample:
    """One thing to learn from. Tensors have a batch axis of one."""

    name: str
    latent: Tensor  # as the VAE gives it, of any rank
    conditioning: ConditioningEntry
    streams: tuple[torch.Size, ...] | None = None  # the shapes, if the latent packs audio and video
    mask: Tensor | None = None  # [height, width] of the latent: how much each place counts in the loss
    first_frame_given: bool = False
    prompt: str | None = None  # what the text encoder read


class Stored(Protocol):
    @property
    def key(self) -> str:
        """Names the content."""

    @property
    def size(self) -> int:
        """Grows with the content."""

    def load(self) -> Any: ...


@dataclass(frozen=True)
class InMemory:
    """A value that another node made, and that stays in memory."""

    value: Any
    size: int
    source: Any = None  # what it was made from, if that is known: its own bits differ between devices

    @cached_property
    def key(self) -> str:
        return digest(self.source or self.value)

    def load(self) -> Any:
        return self.value


@dataclass(frozen=True, slots=True)
class EncodedPrompt:
    """An entry of a conditioning, and the prompt that alone gives it, if there is one."""

    entry: Stored
    prompt: str | None = None

    @property
    def key(self) -> str:
        return self.entry.key


@dataclass(frozen=True, slots=True)
class Variant:
    """One way to show an example, such as mirrored."""

    visual: Stored  # a dict of `Sample`'s fields, and "extras" to add to the conditioning
    texts: tuple[EncodedPrompt, ...]  # one for each wording of the caption
    no_text: EncodedPrompt | None = None  # the empty caption
    class_text: EncodedPrompt | None = None  # with the class words in place of the trigger

    @property
    def all_texts(self) -> tuple[EncodedPrompt, ...]:
        return tuple(filter(None, (*self.texts, self.no_text, self.class_text)))

    def sample(self, name: str, text: EncodedPrompt) -> Sample:
        fields = dict(self.visual.load())
        tokens, extras = text.entry.load()
        return Sample(name, conditioning=(tokens, extras | fields.pop("extras", {})), prompt=text.prompt, **fields)


@dataclass(frozen=True, slots=True)
class Example:
    name: str
    variants: tuple[Variant, ...]
    bucket: tuple[int, ...]  # examples that share it can run as one batch
    role: Role = "train"
    repeats: int = 1
    caption_dropout: float = 0
    caption: str = ""
    options: Options | None = None  # none for latents from other nodes
    direction: tuple[EncodedPrompt, EncodedPrompt, float] | None = None  # of a slider: towards, away from, and how far

    def choose(self, rng: np.random.Generator) -> tuple[int, EncodedPrompt]:
        """A variant's number, and one of its texts."""
        variant = self.variants[index := int(rng.integers(len(self.variants)))]
        text = variant.texts[rng.integers(len(variant.texts))]
        dropped = rng.random() < self.caption_dropout
        return index, variant.no_text if dropped and variant.no_text else text


@dataclass(frozen=True, eq=False)
class Data:
    examples: tuple[Example, ...]
    keeps: tuple[object, ...] = ()  # caches, which drop no entry of data that is alive

    @property
    def is_slider(self) -> bool:
        return any(example.direction or example.role == "opposite" for example in self.examples)

    def with_role(self, role: Role) -> list[Example]:
        return [example for example in self.examples if example.role == role]

    def largest(self) -> Sample:
        """The sample that needs the most memory."""
        choices = ((e.name, e.variants[0], text) for e in self.examples for text in e.variants[0].texts)
        name, variant, text = max(choices, key=lambda choice: (choice[1].visual.size, choice[2].entry.size))
        return variant.sample(name, text)
