"""Draws the practice model's pictures: simple subjects to pretrain on, and a toadstool for users to teach it.

The shipped dataset and weights come from fixed seeds, so they depend on the order in which random numbers are drawn.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from random import Random

from PIL import Image, ImageDraw

type Colour = tuple[int, int, int]
type Point = tuple[float, float]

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
_BROWN = (125, 80, 40)
_DARK = (35, 30, 30)
_WHITE = (255, 255, 255)
_CREAM = (235, 205, 150)


@dataclass(frozen=True)
class Pen:
    """Draws in coordinates where the subject spans -1 to 1, with y pointing down."""

    draw: ImageDraw.ImageDraw
    x: float  # the subject's centre and radius, in pixels of the canvas
    y: float
    radius: float

    def to_canvas(self, x: float, y: float) -> Point:
        return self.x + x * self.radius, self.y + y * self.radius

    def polygon(self, colour: Colour, *points: Point) -> None:
        self.draw.polygon([self.to_canvas(*point) for point in points], colour)

    def box(self, colour: Colour, left: float, top: float, right: float, bottom: float) -> None:
        self.draw.rectangle([self.to_canvas(left, top), self.to_canvas(right, bottom)], colour)

    def disc(self, colour: Colour, x: float, y: float, radius: float, arc: tuple[int, int] = (0, 360)) -> None:
        """`arc` is in degrees, clockwise from the right."""
        bounds = [self.to_canvas(x - radius, y - radius), self.to_canvas(x + radius, y + radius)]
        self.draw.pieslice(bounds, *arc, colour)


def _ring(count: int, *radii: float) -> list[Point]:
    """Evenly spaced points around the centre, clockwise from the top, at each of the radii in turn."""
    points = []
    for index in range(count):
        angle = 2 * math.pi * index / count
        radius = radii[index % len(radii)]
        points.append((radius * math.sin(angle), -radius * math.cos(angle)))
    return points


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
    for x, y in _ring(5, 0.62):
        pen.disc(colour, x, y, 0.38)
    pen.disc(_WHITE, 0, 0, 0.32)


SUBJECTS: dict[str, Callable[[Pen, Colour], None]] = {
    "circle": lambda pen, colour: pen.disc(colour, 0, 0, 1),
    "square": lambda pen, colour: pen.box(colour, -0.85, -0.85, 0.85, 0.85),
    "triangle": lambda pen, colour: pen.polygon(colour, (-1, 0.85), (0, -0.95), (1, 0.85)),
    "star": lambda pen, colour: pen.polygon(colour, *_ring(10, 1.1, 0.5)),
    "cross": _cross,
    "house": _house,
    "tree": _tree,
    "face": _face,
    "flower": _flower,
}
# The range of a subject's radius as a share of the picture's side, by the caption's word for its size.
_RADII = {"small": (0.2, 0.27), "": (0.27, 0.36), "large": (0.36, 0.43)}


def _paint(rng: Random, background: Colour, size: str, subject: Callable[[Pen], None]) -> Image.Image:
    """One subject near the centre of a plain background."""
    picture = Image.new("RGB", (_CANVAS, _CANVAS), background)
    radius = rng.uniform(*_RADII[size])
    max_offset = min(0.12, 0.47 - radius)  # keeps the subject inside the picture
    x = 0.5 + rng.uniform(-1, 1) * max_offset
    y = 0.5 + rng.uniform(-1, 1) * max_offset
    subject(Pen(ImageDraw.Draw(picture), x * _CANVAS, y * _CANVAS, radius * _CANVAS))
    return picture.reduce(_CANVAS // SIZE)


def known(rng: Random) -> tuple[Image.Image, str]:
    """A pretraining picture, with a caption such as "a large red star on navy" that may leave parts out."""
    size = rng.choice(list(_RADII))
    colour = rng.choice(list(COLOURS))
    subject = rng.choice(list(SUBJECTS))
    background = rng.choice(list(BACKGROUNDS))
    picture = _paint(rng, BACKGROUNDS[background], size, lambda pen: SUBJECTS[subject](pen, COLOURS[colour]))

    # Each phrase, with the chance that the caption has it.
    phrases = [("a", 0.8), (size, 0.7), (colour, 0.85), (subject, 0.95), (f"on {background}", 0.9)]
    caption = " ".join(phrase for phrase, chance in phrases if phrase and rng.random() < chance)
    return picture, caption


def _random_colour(rng: Random) -> Colour:
    """Any colour, but white one time in five."""
    colour = (rng.randrange(256), rng.randrange(256), rng.randrange(256))
    return rng.choice([colour, colour, colour, colour, _WHITE])


def clutter(rng: Random) -> Image.Image:
    """Overlapping subjects in any colour, so that the VAE can also encode what the diffusion model has not seen."""
    picture = Image.new("RGB", (_CANVAS, _CANVAS), _random_colour(rng))
    count = rng.randint(2, 10)
    radii = [rng.uniform(0.2, 0.65) ** 2 for _ in range(count)]
    for radius in sorted(radii, reverse=True):  # small subjects go on top
        x = rng.random() * _CANVAS
        y = rng.random() * _CANVAS
        subject = rng.choice(list(SUBJECTS.values()))
        subject(Pen(ImageDraw.Draw(picture), x, y, radius * _CANVAS), _random_colour(rng))
    return picture.reduce(_CANVAS // SIZE)


def _toadstool(pen: Pen) -> None:
    pen.box(_CREAM, -0.3, 0, 0.3, 0.95)
    pen.disc(COLOURS["red"], 0, 0.12, 1.05, (180, 360))
    for x, y in ((-0.55, -0.2), (0, -0.55), (0.55, -0.2)):
        pen.disc(_WHITE, x, y, 0.19)


def toadstool(rng: Random, background: str) -> Image.Image:
    """The concept that pretraining never shows."""
    return _paint(rng, BACKGROUNDS[background], "large", _toadstool)
