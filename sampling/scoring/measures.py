"""Likeness, nearness to a copy, and variety."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from .descriptors import Descriptors
from .reference import Reference, TrainingPicture


@dataclass(frozen=True)
class Match:
    """How one sample stands to the training pictures."""

    likeness: float  # the mean cosine similarity to them
    nearness: float | None  # 1 is one of them exactly, and 0 no nearer to any than they are to each other
    nearest: TrainingPicture
    frame: int  # the sample's own that is nearest to it


@dataclass(frozen=True)
class Measures:
    """Of one checkpoint."""

    matches: list[Match]
    variety: float | None  # 0 if its samples are all the same, and about 1 if they are unrelated. None for one.


def measure(reference: Reference, samples: Sequence[Sequence[Image.Image]]) -> Measures:
    """Each sample is one picture, or the frames that stand for a clip."""
    described = [Descriptors.of(frames, reference.vision) for frames in samples]
    return Measures([_match(reference, sample) for sample in described], _variety(described))


def _match(reference: Reference, sample: Descriptors) -> Match:
    training = reference.descriptors
    likeness = (sample.subject @ training.subject.T).mean().item()

    by_layout = torch.cdist(sample.layout, training.layout)  # [frames, training pictures]
    by_edges = torch.cdist(sample.edges, training.edges)
    views = ((by_layout, reference.layout_spacing), (by_edges, reference.edges_spacing))
    relative = [distances / spacing for distances, spacing in views if spacing]
    if not relative:
        frame, picture = _least(by_layout)
        return Match(likeness, None, reference.pictures[picture], frame)

    distances = torch.stack(relative).amin(0)
    frame, picture = _least(distances)
    return Match(likeness, max(0, 1 - distances.min().item()), reference.pictures[picture], frame)


def _least(distances: Tensor) -> tuple[int, int]:
    return divmod(int(distances.argmin()), distances.shape[1])


def _variety(samples: Sequence[Descriptors]) -> float | None:
    if len(samples) < 2:
        return None
    layouts = F.normalize(torch.stack([sample.layout.mean(0) for sample in samples]))
    return F.pdist(layouts).mean().item() / math.sqrt(2)  # which is the distance of orthogonal vectors
