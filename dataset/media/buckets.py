"""Aspect-ratio bucketing: the size that a picture is trained at, and the crop that gives it that shape.

Sizes and boxes go into cache keys, so a change to the arithmetic, even in the last bit, invalidates users' caches.
"""

import math
from collections.abc import Sequence
from itertools import product

type Size = tuple[int, int]  # width and height, in pixels
type Box = tuple[float, float, float, float]  # left, top, right and bottom, as fractions of the picture

WHOLE_PICTURE: Box = (0, 0, 1, 1)
_ASPECT_TOLERANCE = 0.02


def choose_bucket(size: Size, resolution: int, stride: int, upscale: bool, step: int = 1) -> Size:
    """The size with about `resolution` squared pixels that crops the least from a picture of `size`.

    Both sides are multiples of twice the VAE's `stride`, so that the latent divides into 2x2 patches, and of `step`.
    """
    width, height = size
    area = resolution**2 if upscale else min(resolution**2, width * height)
    scale = math.sqrt(area / (width * height))

    # Sides are counted in the cells of a grid. Large pictures get a coarser one, so that more share a bucket.
    cell = math.lcm(2 * stride, step)
    while 64 * cell <= math.sqrt(area) and 32 * cell <= min(size) * scale:
        cell *= 2
    max_cells = max(1, resolution**2 // cell**2)

    def nearest_counts(side: int) -> list[int]:
        """The scaled side in cells, rounded down and up."""
        exact = side * scale / cell
        largest = max_cells if upscale else min(max_cells, side // cell)
        return [max(1, min(largest, count)) for count in (math.floor(exact), math.ceil(exact))]

    def cost(grid: tuple[int, int]) -> tuple[float, int]:
        """The closest aspect ratio wins, and among equals the largest area."""
        columns, rows = grid
        return round(_aspect_difference(grid, size), 6), -columns * rows

    grids = product(nearest_counts(width), nearest_counts(height))
    fitting = [(columns, rows) for columns, rows in grids if columns * rows <= max_cells]
    columns, rows = min(fitting, key=cost)
    return columns * cell, rows * cell


def nearest_shape(size: Size, shapes: Sequence[tuple[float, float]], scale: float, stride: int) -> Size:
    """Of another trainer's buckets, the one that crops the least, scaled and rounded to what the VAE takes."""
    width, height = min(shapes, key=lambda shape: _aspect_difference(shape, size))
    cell = 2 * stride
    return max(1, round(width * scale / cell)) * cell, max(1, round(height * scale / cell)) * cell


def centre_box(size: Size, target: Size) -> Box:
    """The largest centre crop of a picture of `size` that has the aspect ratio of `target`."""
    ratio = _relative_aspect(target, size)
    margin_x = (1 - min(1, ratio)) / 2
    margin_y = (1 - min(1, 1 / ratio)) / 2
    return margin_x, margin_y, 1 - margin_x, 1 - margin_y


def box_size(size: Size, box: Box) -> Size:
    """In pixels, of this part of a picture of `size`."""
    width, height = size
    left, top, right, bottom = box
    return round(width * (right - left)), round(height * (bottom - top))


def fitted(size: Size, longest_side: int, box: Box = WHOLE_PICTURE) -> Size:
    """The size of a box of the picture, shrunk if it is too large."""
    left, top, right, bottom = box
    width = size[0] * (right - left)
    height = size[1] * (bottom - top)
    scale = min(1, longest_side / max(width, height))
    return max(1, round(width * scale)), max(1, round(height * scale))


def box_within(outer: Box, inner: Box) -> Box:
    """`inner` is in fractions of `outer`, and the result in fractions of the picture."""
    left, top, right, bottom = outer
    across = [min(1, left + edge * (right - left)) for edge in inner[0::2]]
    down = [min(1, top + edge * (bottom - top)) for edge in inner[1::2]]
    return across[0], down[0], across[1], down[1]


def same_aspect(first: Size, second: Size) -> bool:
    return _aspect_difference(first, second) < _ASPECT_TOLERANCE


def _aspect_difference(first: tuple[float, float], second: Size) -> float:
    return abs(math.log(_relative_aspect(first, second)))


def _relative_aspect(first: tuple[float, float], second: Size) -> float:
    """The aspect ratio of `first` divided by that of `second`."""
    first_width, first_height = first
    second_width, second_height = second
    return first_width * second_height / (first_height * second_width)
