"""What encoding needs of a VAE and a text encoder. `host/` provides it with ComfyUI's models."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from torch import Tensor

from .media.cuts import Geometry


class Identities(Protocol):
    """What the encoders add to cache keys. It holds no weights."""

    def visual(self, controls: bool, first_frame: bool) -> object:
        """Plain values for a latent's cache key, which identify the models that encode it."""

    def text(self, caption: str, controls: object) -> object:
        """Plain values for a caption's cache key. They include `controls` if the text encoder sees pictures."""


class Encoders(Protocol):
    """All pixels are [count, height, width, 3] in 0..1. Each control picture is a tensor with a count of 1."""

    @property
    def geometry(self) -> Geometry: ...

    @property
    def identities(self) -> Identities: ...

    def overflow(self, caption: str) -> str:
        """A clause that says how a caption is too long for the text encoder. Empty if it is not."""

    def escape_brackets(self, caption: str) -> str:
        """The caption as a prompt, escaped so that its brackets are not read as emphasis."""

    def encode_pictures(self, pictures: Tensor) -> Tensor:
        """The latents [count, channels, ...] of separate pictures."""

    def encode_video(self, frames: Tensor) -> Tensor:
        """The latent [1, channels, time, height, width] of one video clip."""

    def references(self, controls: Sequence[Tensor]) -> Mapping[str, object]:
        """The conditioning that gives an edit model its control pictures. Empty if there are none."""

    def first_frame_conditioning(self, frames: Tensor) -> Mapping[str, object]:
        """The conditioning that gives an image-to-video model the first of a clip's frames."""

    def text(self, caption: str, controls: Sequence[Tensor]) -> tuple[Tensor, Mapping[str, object]]:
        """The text embedding [1, tokens, width], and the text encoder's other outputs."""
