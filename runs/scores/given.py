"""Pairs what Score Checkpoints is given: pictures, the labels of their checkpoints, and other nodes' scores."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image
from torch import Tensor

from ...dataset.items import first_names, spread
from ...sampling.media import to_pictures
from ...sampling.scoring.descriptors import frames_across
from ..choosing import MODEL_ALONE, checkpoint_label
from ..folder import RunFolder
from ..root import stored_runs


@dataclass(frozen=True)
class GivenSample:
    folder: RunFolder
    step: int
    frames: list[Image.Image]  # one picture, or those that stand for a clip
    score: float | None


def pair(images: Sequence[Tensor], labels: Sequence[str], scores: Sequence[object], clips: bool) -> list[GivenSample]:
    """With `clips`, each batch is one sample. A score that is not finite becomes None."""
    batches = [batch.flatten(0, -4) for batch in images]
    sizes = [len(batch) for batch in batches]
    if not sizes or 0 in sizes:
        raise ValueError("`images` is empty, or has an empty batch.")
    pieces = [piece for batch in batches for piece in ([batch] if clips else batch.split(1))]
    if not all(piece.isfinite().all() for piece in pieces):
        raise ValueError("`images` has pixels that are not finite. Leave out the checkpoint that has diverged.")

    checkpoints = {label: _checkpoint_of(label) for label in dict.fromkeys(labels)}
    own_labels = _labels_by_sample(labels, [1] * len(sizes) if clips else sizes)
    own_scores = _scores_by_sample(scores, sizes, clips) if scores else [None] * len(pieces)
    return [
        GivenSample(*checkpoints[label], _frames(piece), score)
        for piece, label, score in zip(pieces, own_labels, own_scores, strict=True)
    ]


def _frames(piece: Tensor) -> list[Image.Image]:
    chosen = piece[frames_across(range(len(piece)))].clamp(0, 1)
    return to_pictures(chosen.expand(-1, -1, -1, max(3, chosen.shape[-1])))  # grey pictures have one channel


def _checkpoint_of(label: str) -> tuple[RunFolder, int]:
    runs = [folder for name, folder in stored_runs().items() if label.startswith(f"{name}_")]
    for folder in runs:
        for step in (MODEL_ALONE, *folder.checkpoints()):
            if checkpoint_label(folder, step) == label:
                return folder, step

    if not runs:
        raise ValueError(
            f"`labels` has {label!r}, which belongs to no run. Connect Load Run Checkpoint's `labels`, or type one "
            "such as my_lora_step000750. If the run has been deleted, its scores have nowhere to go."
        )
    folder = max(runs, key=lambda run: len(run.name))
    known = [checkpoint_label(folder, step) for step in (MODEL_ALONE, *folder.checkpoints())]
    raise ValueError(
        f"`labels` has {label!r}, which is no checkpoint of {folder.name}. It has {first_names(known, 12)}."
    )


def _labels_by_sample(labels: Sequence[str], sizes: Sequence[int]) -> list[str]:
    try:
        return spread(labels, sizes, "samples", "labels")
    except ValueError:
        raise ValueError(
            f"`images` has {sum(sizes)} samples in {len(sizes)} batches, but `labels` has {len(labels)}. Give a label "
            "for each batch or for each sample. To score several prompts, join their pictures with Batch Images."
        ) from None


def _scores_by_sample(scores: Sequence[object], sizes: Sequence[int], clips: bool) -> list[float | None]:
    numbers = list(_numbers(scores))
    if len(numbers) == len(sizes):
        by_picture = np.repeat(numbers, sizes)
    elif len(numbers) == sum(sizes):
        by_picture = np.array(numbers)
    else:
        raise ValueError(
            f"`images` has {sum(sizes)} pictures in {len(sizes)} batches, but `scores` has {len(numbers)}. Give a "
            "score for each batch or for each picture."
        )
    groups = np.split(by_picture, np.cumsum(sizes)[:-1] if clips else len(by_picture))
    finite = [group[np.isfinite(group)] for group in groups]
    return [float(group.mean()) if len(group) else None for group in finite]


def _numbers(value: object) -> Iterator[float]:
    """Nodes give scores as numbers, texts, tensors or lists of those."""
    match value:
        case Tensor() | np.ndarray() | np.generic():
            yield from _numbers(value.tolist())
        case list() | tuple():
            for item in value:
                yield from _numbers(item)
        case None:
            yield math.nan
        case int() | float():
            yield float(value)
        case str():
            try:
                yield float(value)
            except ValueError:
                raise ValueError(f"`scores` has the text {value[:40]!r}, which is no number.") from None
        case _:
            raise ValueError(f"`scores` has a {type(value).__name__}. Connect a node that gives numbers.")
