"""The size that a picture is trained at."""

import math

type Size = tuple[int, int]  # width, height
type Box = tuple[float, float, float, float]  # left, top, right and bottom, as shares of the picture


def bucket(size: Size, resolution: int, stride: int, upscale: bool) -> Size:
    """The size near `resolution` squared that crops least, and that the VAE and a 2x2 patch both divide."""
    width, height = size
    area = resolution**2 if upscale else min(resolution**2, width * height)
    step = 2 * stride
    scale = math.sqrt(area / (width * height))
    # A coarser grid for large pictures, so that more of them share a bucket.
    while 64 * step <= math.sqrt(area) and 32 * step <= min(size) * scale:
        step *= 2
    most = max(1, resolution**2 // step**2)  # cells

    def near(side: int) -> list[int]:
        cells = side * scale / step
        ceiling = most if upscale else min(most, side // step)
        return [max(1, min(ceiling, n)) for n in (math.floor(cells), math.ceil(cells))]

    def crop(cells: Size) -> tuple[float, int]:
        return round(abs(math.log(cells[0] * height / (cells[1] * width))), 6), -cells[0] * cells[1]

    fitting = [(x, y) for x in near(width) for y in near(height) if x * y <= most]
    columns, rows = min(fitting, key=crop)
    return columns * step, rows * step


def centre_box(size: Size, target: Size) -> Box:
    """The largest middle part of a picture that has the target's shape."""
    ratio = target[0] * size[1] / (target[1] * size[0])
    x, y = (1 - min(1, ratio)) / 2, (1 - min(1, 1 / ratio)) / 2
    return x, y, 1 - x, 1 - y


def same_shape(first: Size, second: Size) -> bool:
    return abs(math.log(first[0] * second[1] / (first[1] * second[0]))) < 0.02
