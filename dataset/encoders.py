"""What encoding needs of a VAE and a text encoder. `host/` provides it with ComfyUI's models."""

from collections.abc import Collection, Mapping, Set
from typing import Protocol, Self

from torch import Tensor

from .data import Signatures, Visual
from .given import Given, Input, Sound
from .media.cuts import Cut, Geometry


class Identities(Protocol):
    """What the model is given, and what the encoders add to cache keys. It holds no weights."""

    def inputs(self, cut: Cut) -> frozenset[Input]:
        """Those that the model gets of this cut."""

    def text_sees(self, inputs: Set[Input]) -> frozenset[Input]:
        """Those that the text encoder gets too."""

    def visual(self, inputs: Set[Input]) -> object:
        """Plain values for a latent's cache key, which identify the models and nodes that encode it."""

    def bare(self) -> object:
        """The same for a latent with which the model is given nothing."""

    def text(self, caption: str, seen: object) -> object:
        """Plain values for a caption's cache key. `seen` identifies what else the text encoder gets, or is None."""

    def without_weights(self) -> Self:
        """Its keys say what is encoded and how, but not by which weights."""

    def signatures_for(self, kinds: Collection[Set[Input]]) -> Signatures:
        """Of the encoders that take part, when the model gets these kinds of input."""


class Encoders(Protocol):
    """All pixels are [count, height, width, 3] in 0..1."""

    @property
    def geometry(self) -> Geometry: ...

    @property
    def identities(self) -> Identities: ...

    @property
    def as_released(self) -> tuple[Identities, Geometry]:
        """What release 0.1.0 had in place of these two."""

    def overflow(self, caption: str) -> str:
        """A clause that says how a caption is too long for the text encoder. Empty if it is not."""

    def escape_brackets(self, caption: str) -> str:
        """The caption as a prompt, escaped so that its brackets are not read as emphasis."""

    def encode_pictures(self, pictures: Tensor) -> Tensor:
        """The latents [count, channels, ...] of separate pictures."""

    def encode_video(self, frames: Tensor) -> Tensor:
        """The latent [1, channels, time, height, width] of one video clip."""

    def encode_sound(self, sound: Sound) -> Tensor:
        """The latent [1, channels, ...] of an audio file."""

    def conditioned(self, visual: Visual, given: Given, soundtrack: Sound | None) -> Visual:
        """A latent and its loss mask, with all else that the model gets and that does not depend on the caption."""

    def text(self, caption: str, given: Given) -> tuple[Tensor, Mapping[str, object]]:
        """The text embedding [1, tokens, width], and the text encoder's other outputs."""
