"""The vectors by which pictures are compared."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
import torch.nn.functional as F
from PIL import Image, ImageOps
from torch import Tensor

from ...dataset.media.pictures import to_tensor
from ...host.protocols import ClipVision
from ...host.vision import features_of

FRAMES_PER_CLIP = 3
_EDGES_SIDE = 32  # pixels


@dataclass(frozen=True)
class Descriptors:
    """A row of unit length for each picture.

    A vision model finds a copy that was reframed, but takes a blurred one for another picture. Edges do the reverse.
    """

    subject: Tensor
    layout: Tensor
    edges: Tensor

    @classmethod
    def of(cls, pictures: Sequence[Image.Image], vision: ClipVision) -> Self:
        """Of each one's middle square."""
        squares = [ImageOps.fit(picture, (min(picture.size),) * 2) for picture in pictures]
        features = [features_of(vision, to_tensor([square])[0]) for square in squares]
        return cls(
            subject=torch.stack([one.subject for one in features]),
            layout=torch.stack([one.layout for one in features]),
            edges=torch.stack([_edges(square) for square in squares]),
        )

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(
            subject=torch.cat([part.subject for part in parts]),
            layout=torch.cat([part.layout for part in parts]),
            edges=torch.cat([part.edges for part in parts]),
        )


def frames_across[Frame](frames: Sequence[Frame]) -> list[Frame]:
    """Those that stand for a clip, at the same moments as a training clip's. A picture stands for itself."""
    positions = {int((index + 0.5) / FRAMES_PER_CLIP * len(frames)) for index in range(FRAMES_PER_CLIP)}
    return [frames[position] for position in sorted(positions)] if len(frames) else []


def _edges(square: Image.Image) -> Tensor:
    """The differences between neighbouring pixels of a small copy. A shared plain background adds nothing to them."""
    (pixels,) = to_tensor([square.resize((_EDGES_SIDE, _EDGES_SIDE), Image.Resampling.BILINEAR)])
    return F.normalize(torch.cat([pixels.diff(dim=0).flatten(), pixels.diff(dim=1).flatten()]), dim=0)
