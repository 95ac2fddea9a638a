"""Whether a run flags the pictures that do not belong in its dataset, and how many others it flags."""

import uuid
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from random import Random
from typing import Any, NamedTuple

import practice_kit
import skimage.data
import torch
from PIL import Image
from pretrained_tasks import TASKS, _view

from graft.dataset.data import Data
from graft.dataset.losses.history import History
from graft.dataset.losses.outliers import compare
from graft.practice import pictures
from graft.runs.root import stored_runs
from graft.runs.train import train
from graft.training.settings import PerformanceSettings, TrainSettings
from graft.training.validation import picture_of

PICTURES = 30  # of which the last are the planted ones
_EPOCHS = 20
_BATCH_SIZE = 6
# Smooth and busy ones, in grey and in colour.
_PHOTOGRAPHS = (
    *("astronaut", "chelsea", "coffee", "rocket", "camera", "coins", "moon"),
    *("brick", "grass", "gravel", "hubble_deep_field", "immunohistochemistry", "retina", "clock"),
)


class _Found(NamedTuple):
    """Positions in the dataset."""

    least_typical: list[int]
    flagged: list[int]


@cache
def _model(task: str) -> Any:
    return TASKS[task].load()


def _train(model: Any, data: Data, seed: int) -> _Found:
    """With the default rank and rate."""
    settings = TrainSettings(
        name=uuid.uuid4().hex,
        steps=_EPOCHS * PICTURES // _BATCH_SIZE,
        batch_size=_BATCH_SIZE,
        seed=seed,
        save_every=0,
        performance=PerformanceSettings(matmul="exact", compile="never"),
    )
    with torch.inference_mode():
        result = train(model, data, settings)
    comparison = compare(History.read(stored_runs()[result.run].picture_losses))
    assert comparison
    contents = [picture_of(example) for example in data.examples]
    position = {picture: contents.index(picture.content) for picture in comparison.verdicts}
    return _Found(
        [position[picture] for picture in comparison.least_typical],
        [position[picture] for picture in comparison.flagged],
    )


def _with_strangers(task_name: str, seed: int, planted: int) -> _Found:
    task = TASKS[task_name]
    strangers = Random(seed).sample(_PHOTOGRAPHS, planted)

    def picture(position: int) -> Image.Image:
        number = seed * PICTURES + position
        if position < PICTURES - planted:
            return task.picture(number)
        return _view(getattr(skimage.data, strangers[position - PICTURES])(), number)

    return _train(_model(task_name), replace(task, picture=picture).data(range(PICTURES), "train"), seed)


def _with_wrong_captions(seed: int, planted: int) -> _Found:
    """The practice model's own subjects. A wrong caption is that of a picture which is not in the dataset."""
    rng = Random(seed)
    drawn = [pictures.known(rng) for _ in range(PICTURES + planted)]
    images = [image for image, _ in drawn[:PICTURES]]
    captions = [caption for _, caption in drawn[: PICTURES - planted] + drawn[PICTURES:]]
    return _train(practice_kit.parts()[0], practice_kit.encoded(images, captions), seed)


def trials(task: str, seeds: Sequence[int], planted: int) -> list[tuple[int, int, int]]:
    """For each seed: the planted pictures among the least typical, those that are flagged, and the flagged others.

    `task` is one of `TASKS`, or "captions".
    """
    torch.set_num_threads(1)
    counts = []
    for seed in seeds:
        found = _with_wrong_captions(seed, planted) if task == "captions" else _with_strangers(task, seed, planted)
        wrong = set(range(PICTURES - planted, PICTURES))
        flagged = set(found.flagged)
        counts.append((len(wrong.intersection(found.least_typical)), len(flagged & wrong), len(flagged - wrong)))
    return counts
