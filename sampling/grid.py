"""Lays pictures out as a labelled grid."""

import math
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

from PIL import Image, ImageDraw, ImageFont

_NARROWEST_TILE = 192  # pixels. Smaller pictures are enlarged, so that labels fit.
_GAP = 6


@dataclass(frozen=True)
class Row:
    label: str  # shortened to fit
    suffix: str  # always shown whole
    pictures: Sequence[Image.Image]


def draw_grid(headings: Sequence[str], rows: Sequence[Row]) -> Image.Image:
    """The pictures of a row have one size. Every row is scaled to the width of the widest."""
    firsts = [row.pictures[0] for row in rows]
    widest = max(first.width for first in firsts)
    width = widest * math.ceil(_NARROWEST_TILE / widest)
    heights = [round(first.height * width / first.width) for first in firsts]
    font_size = max(15, width // 24)
    font = ImageFont.load_default(font_size)
    line = font_size + 2 * _GAP

    lefts = [_GAP + column * (width + _GAP) for column in range(len(headings))]
    sheet = Image.new("RGB", (lefts[-1] + width + _GAP, line + len(rows) * line + sum(heights) + _GAP), "white")
    draw = ImageDraw.Draw(sheet)
    for left, heading in zip(lefts, headings, strict=True):
        draw.text((left + width // 2, _GAP), heading, "black", font, anchor="ma")

    most_characters = max(8, 2 * sheet.width // font_size - 24)
    top = line
    for row, height in zip(rows, heights, strict=True):
        label = textwrap.shorten(row.label, most_characters, placeholder="...") + row.suffix
        draw.text((_GAP, top + _GAP), label, "#444", font)
        for left, picture in zip(lefts, row.pictures, strict=True):
            sheet.paste(picture.resize((width, height)), (left, top + line))
        top += line + height
    return sheet
