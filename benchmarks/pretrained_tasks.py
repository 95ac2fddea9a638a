"""Small datasets for real pretrained weights, each with pictures that no run sees. All are from scikit-image."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any

import ddpm
import dino
import numpy as np
import skimage.data
import torch
from PIL import Image, ImageOps

from graft.dataset.data import Data
from graft.dataset.options import Role
from graft.host.encoding.latents import examples_from_latents
from graft.host.protocols import Conditioning

TEST_PICTURES = 16
_DDPM_SIDE = 16  # half the model's own, which makes a step cheap enough for some hundred runs on a CPU
_NO_TEXT: list[Conditioning] = [[(torch.zeros(1, 1, 1), {})]]


@dataclass(frozen=True)
class Task:
    load: Callable[[], Any]  # gives the MODEL
    side: int  # of its pictures
    picture: Callable[[int], Image.Image]  # by number
    count: int  # of the pictures that a run is given
    batch_size: int

    def training_data(self) -> Data:
        return self.data(range(TEST_PICTURES, TEST_PICTURES + self.count), "train")

    def test_data(self) -> Data:
        return self.data(range(TEST_PICTURES), "validation")

    def data(self, numbers: Sequence[int], role: Role) -> Data:
        size = self.side, self.side
        pictures = [self.picture(number).convert("RGB").resize(size, Image.Resampling.LANCZOS) for number in numbers]
        latents = torch.from_numpy(np.stack(pictures)).permute(0, 3, 1, 2) / 127.5 - 1
        return Data(tuple(examples_from_latents([{"samples": latents}], _NO_TEXT, role)))


def _view(photograph: np.ndarray, number: int) -> Image.Image:
    """A square of it, at some distance and angle, and flipped or not."""
    rng = Random(number)
    image = Image.fromarray(photograph).convert("RGB").rotate(rng.uniform(-15, 15), Image.Resampling.BICUBIC)
    side = min(image.size) * rng.uniform(0.35, 0.65)
    margin = min(image.size) * 0.14  # which rotating may have left black
    left = rng.uniform(margin, image.width - margin - side)
    top = rng.uniform(margin, image.height - margin - side)
    square = image.crop((left, top, left + side, top + side))
    return ImageOps.mirror(square) if rng.random() < 0.5 else square


def _astronaut(number: int) -> Image.Image:
    return _view(skimage.data.astronaut(), number)


def _cat(number: int) -> Image.Image:
    return _view(skimage.data.chelsea(), number)


def _motorcycle(number: int) -> Image.Image:
    return _view(skimage.data.stereo_motorcycle()[0], number)


def _poster(number: int) -> Image.Image:
    """A style: views of six photographs, each printed in three inks."""
    name = ("astronaut", "coffee", "chelsea", "rocket", "camera", "coins")[number % 6]
    grey = _view(getattr(skimage.data, name)(), number).convert("L")
    grey = grey.resize((_DDPM_SIDE, _DDPM_SIDE), Image.Resampling.LANCZOS)
    inks = np.array([(24, 32, 84), (224, 72, 56), (248, 236, 200)], np.uint8)
    return Image.fromarray(inks[np.asarray(ImageOps.equalize(grey)) // 86])


TASKS = {
    "DDPM, faces": Task(ddpm.load, _DDPM_SIDE, ddpm.face, count=20, batch_size=1),
    "DDPM, astronaut": Task(ddpm.load, _DDPM_SIDE, _astronaut, count=10, batch_size=1),
    "DINOv2, cat": Task(dino.load, dino.SIDE, _cat, count=24, batch_size=2),
    # The search was designed on those above, before any result of these was looked at.
    "DDPM, poster style": Task(ddpm.load, _DDPM_SIDE, _poster, count=30, batch_size=1),
    "DINOv2, motorcycle": Task(dino.load, dino.SIDE, _motorcycle, count=15, batch_size=2),
}
