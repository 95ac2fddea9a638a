"""The training pictures that samples are compared with, and how far apart those are among themselves."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import torch
from PIL import Image, ImageOps
from torch import Tensor

from ...dataset.annotating.views import as_trained
from ...dataset.items import Dataset, Item, first_names
from ...dataset.media.audio import is_audio
from ...dataset.media.cuts import Unusable
from ...host.protocols import ClipVision
from ...storage import digest
from ..media import small_webp
from .descriptors import FRAMES_PER_CLIP, Descriptors

_MOST_ITEMS = 1000
_DECODED_SIDE = 768
_TWINS = 0.2  # of the mean distance. Pictures that are nearer to each other are one picture twice.
_LEAST_DISTANCE = 0.01  # under which a distance is rounding


@dataclass(frozen=True)
class TrainingPicture:
    name: str
    webp: bytes  # a small copy


@dataclass(frozen=True, eq=False)
class Reference:
    vision: ClipVision
    pictures: list[TrainingPicture]  # also each frame that stands for a clip, and each mirror image that is trained
    descriptors: Descriptors
    # The usual distance from a picture to the nearest other. None unless there are two that differ.
    layout_spacing: float | None
    edges_spacing: float | None
    own_likeness: float | None  # of the training pictures to each other
    notes: list[str]

    @classmethod
    def of(cls, dataset: Dataset, vision: ClipVision, progress: Callable[[int, int], None]) -> Self:
        items, notes = _chosen_items(dataset)
        pictures: list[TrainingPicture] = []
        parts: list[Descriptors] = []
        file_numbers: dict[Path | Tensor, int] = {}
        files: list[int] = []  # of each picture
        unusable: list[str] = []
        for done, item in enumerate(items):
            progress(done, len(items))
            try:
                views = list(_views(item))
            except Unusable as reason:
                unusable.append(f"{item.name} ({reason})")
                continue
            pictures += [TrainingPicture(name, small_webp(view)) for name, view in views]
            parts.append(Descriptors.of([view for _, view in views], vision))
            files += [file_numbers.setdefault(item.source, len(file_numbers))] * len(views)

        if unusable:
            notes.append(f"Scores leave out what cannot be read as a picture: {first_names(unusable, 3)}.")
        if not pictures:
            raise ValueError(" ".join(["`dataset` has no picture with the role `train` to compare with.", *notes]))

        descriptors = Descriptors.joined(parts)
        of_other_files = torch.tensor(files)[:, None] != torch.tensor(files)
        layout_spacing = _spacing(descriptors.layout, of_other_files)
        edges_spacing = _spacing(descriptors.edges, of_other_files)
        if layout_spacing is None and edges_spacing is None:
            notes.append("Copying is not scored, since that takes two training pictures that differ.")
        similarities = (descriptors.subject @ descriptors.subject.T)[of_other_files]
        own_likeness = similarities.mean().item() if len(similarities) else None
        return cls(vision, pictures, descriptors, layout_spacing, edges_spacing, own_likeness, notes)

    @property
    def key(self) -> str:
        """Differs with the pictures and with the kind of vision model, but not with the device."""
        widths = self.descriptors.subject.shape[1], self.descriptors.layout.shape[1]
        return digest([picture.webp for picture in self.pictures], widths)


def _chosen_items(dataset: Dataset) -> tuple[Sequence[Item], list[str]]:
    """With a sentence for each kind that is left out."""
    items = [item for item in dataset.items if item.options.role == "train"]
    other_roles = Counter(item.options.role for item in dataset.items if item.options.role != "train")
    notes = [f"Scores leave out the pictures with the role `{role}`: {count:,}." for role, count in other_roles.items()]
    chosen = items[:: max(1, math.ceil(len(items) / _MOST_ITEMS))]
    if len(chosen) < len(items):
        notes.append(f"Scores compare with {len(chosen):,} of the {len(items):,} pictures, and miss copies of others.")
    return chosen, notes


def _views(item: Item) -> Iterator[tuple[str, Image.Image]]:
    """Each with its name. Raises Unusable."""
    if is_audio(item.source):
        raise Unusable("it is an audio file")
    for frame in as_trained(item, _DECODED_SIDE, FRAMES_PER_CLIP):
        yield item.name, frame
        if item.options.flip:
            yield f"{item.name}, mirrored", ImageOps.mirror(frame)


def _spacing(vectors: Tensor, of_other_files: Tensor) -> float | None:
    distances = torch.cdist(vectors, vectors)
    differ = of_other_files & (distances > _LEAST_DISTANCE)
    if not differ.any():
        return None
    differ &= distances > _TWINS * distances[differ].mean()
    nearest = distances.where(differ, math.inf).amin(1)
    return nearest[nearest.isfinite()].median().item()
