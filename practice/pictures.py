"""Procedural pictures with captions: what the practice model knows, and one thing that it does not."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from random import Random

from PIL import Image, ImageDraw

type Colour = tuple[int, int, int]

SIZE = 64
_CANVAS = SIZE * 3  # drawn large and reduced, for smooth edges

COLOURS: dict[str, Colour] = {
    "red": (220, 40, 40),
    "orange": (245, 140, 30),
    "yellow": (250, 220, 50),
    "green": (50, 170, 70),
    "blue": (45, 100, 225),
    "purple": (150, 65, 200),
}
BACKGROUNDS: dict[str, Colour] = {
    "black": (20, 20, 28),
    "grey": (128, 128, 134),
    "white": (245, 245, 245),
    "sky": (150, 205, 245),
    "navy": (25, 40, 95),
    "mint": (165, 230, 185),
}
_BROWN, _DARK, _WHITE, _CREAM = (125, 80, 40), (35, 30, 30), (255, 255, 255), (235, 205, 150)


@dataclass(frozen=True)
class Pen:
    """Draws in a frame where the subject spans -1 to 1."""

    draw: ImageDraw.ImageDraw
    x: float
    y: float
    radius: float

    def at(self, x: float, y: float) -> tuple[float, float]:
        return self.x + x * self.radius, self.y + y * self.radius

    def polygon(self, colour: Colour, *points: tuple[float, float]) -> None:
        self.draw.polygon([self.at(*point) for point in points], colour)

    def box(self, colour: Colour, left: float, top: float, right: float, bottom: float) -> None:
        self.draw.rectangle([self.at(left, top), self.at(right, bottom)], colour)

    def disc(self, colour: Colour, x: float, y: float, r: float, arc: tuple[int, int] = (0, 360)) -> None:
        self.draw.pieslice([self.at(x - r, y - r), self.at(x + r, y + r)], *arc, colour)


def _around(count: int, *radii: float) -> list[tuple[float, float]]:
    turns = [(2 * math.pi * i / count, radii[i % len(radii)]) for i in range(count)]
    return [(r * math.sin(angle), -r * math.cos(angle)) for angle, r in turns]


def _cross(pen: Pen, colour: Colour) -> None:
    pen.box(colour, -1, -0.33, 1, 0.33)
    pen.box(colour, -0.33, -1, 0.33, 1)


def _house(pen: Pen, colour: Colour) -> None:
    pen.box(colour, -0.75, -0.1, 0.75, 1)
    pen.polygon(_BROWN, (-1, -0.1), (0, -1), (1, -0.1))
    pen.box(_DARK, -0.2, 0.35, 0.2, 1)


def _tree(pen: Pen, colour: Colour) -> None:
    pen.box(_BROWN, -0.18, 0, 0.18, 1)
    pen.disc(colour, 0, -0.3, 0.7)


def _face(pen: Pen, colour: Colour) -> None:
    pen.disc(colour, 0, 0, 1)
    for side in (-0.38, 0.38):
        pen.disc(_DARK, side, -0.3, 0.17)
    pen.disc(_DARK, 0, 0.2, 0.5, (0, 180))


def _flower(pen: Pen, colour: Colour) -> None:
    for x, y in _around(5, 0.62):
        pen.disc(colour, x, y, 0.38)
    pen.disc(_WHITE, 0, 0, 0.32)


SUBJECTS: dict[str, Callable[[Pen, Colour], None]] = {
    "circle": lambda pen, colour: pen.disc(colour, 0, 0, 1),
    "square": lambda pen, colour: pen.box(colour, -0.85, -0.85, 0.85, 0.85),
    "triangle": lambda pen, colour: pen.polygon(colour, (-1, 0.85), (0, -0.95), (1, 0.85)),
    "star": lambda pen, colour: pen.polygon(colour, *_around(10, 1.1, 0.5)),
    "cross": _cross,
    "house": _house,
    "tree": _tree,
    "face": _face,
    "flower": _flower,
}
_RADII = {"small": (0.2, 0.27), "": (0.27, 0.36), "large": (0.36, 0.43)}


def _paint(rng: Random, background: Colour, size: str, subject: Callable[[Pen], None]) -> Image.Image:
    picture = Image.new("RGB", (_CANVAS, _CANVAS), background)
    radius = rng.uniform(*_RADII[size])
    x, y = (0.5 + rng.uniform(-1, 1) * min(0.12, 0.47 - radius) for _ in "xy")
    subject(Pen(ImageDraw.Draw(picture), x * _CANVAS, y * _CANVAS, radius * _CANVAS))
    return picture.reduce(_CANVAS // SIZE)


def known(rng: Random) -> tuple[Image.Image, str]:
    """A pretraining picture, with a caption such as "a large red star on navy" that may leave parts out."""
    size, colour, subject, background = (rng.choice(list(o)) for o in (_RADII, COLOURS, SUBJECTS, BACKGROUNDS))
    picture = _paint(rng, BACKGROUNDS[background], size, lambda pen: SUBJECTS[subject](pen, COLOURS[colour]))
    parts = [("a", 0.8), (size, 0.7), (colour, 0.85), (subject, 0.95), (f"on {background}", 0.9)]
    return picture, " ".join(words for words, chance in parts if words and rng.random() < chance)


def clutter(rng: Random) -> Image.Image:
    """Overlapping subjects in any colour, so that the VAE can also carry what the model has not seen."""

    def colour() -> Colour:
        return rng.choice([(rng.randrange(256), rng.randrange(256), rng.randrange(256))] * 4 + [_WHITE])

    picture = Image.new("RGB", (_CANVAS, _CANVAS), colour())
    for radius in sorted((rng.uniform(0.2, 0.65) ** 2 for _ in range(rng.randint(2, 10))), reverse=True):
        pen = Pen(ImageDraw.Draw(picture), rng.random() * _CANVAS, rng.random() * _CANVAS, radius * _CANVAS)
        rng.choice(list(SUBJECTS.values()))(pen, colour())
    return picture.reduce(_CANVAS // SIZE)


def _toadstool(pen: Pen) -> None:
    pen.box(_CREAM, -0.3, 0, 0.3, 0.95)
    pen.disc(COLOURS["red"], 0, 0.12, 1.05, (180, 360))
    for x, y in ((-0.55, -0.2), (0, -0.55), (0.55, -0.2)):
        pen.disc(_WHITE, x, y, 0.19)


def toadstool(rng: Random, background: str) -> Image.Image:
    """The concept that pretraining never shows."""
    return _paint(rng, BACKGROUNDS[background], "large", _toadstool)
