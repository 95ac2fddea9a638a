"""Lays pictures out as a labelled grid."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from PIL import Image, ImageDraw

from ..dataset.lettering import Lettering

_NARROWEST_TILE = 192  # pixels. Smaller pictures are enlarged, so that labels fit.
_GAP = 6
_TITLE_LINES = 4


@dataclass(frozen=True)
class Row:
    label: str  # shortened to fit
    suffix: str  # always shown whole
    pictures: Sequence[Image.Image]


def draw_grid(title: str, headings: Sequence[str], rows: Sequence[Row]) -> Image.Image:
    """The pictures of a row have one size. Every row is scaled to the width of the widest."""
    firsts = [row.pictures[0] for row in rows]
    widest = max(first.width for first in firsts)
    width = widest * math.ceil(_NARROWEST_TILE / widest)
    heights = [round(first.height * width / first.width) for first in firsts]
    lettering = Lettering(max(15, width // 24))
    line = lettering.size + 2 * _GAP

    lefts = [_GAP + column * (width + _GAP) for column in range(len(headings))]
    text_width = lefts[-1] + width - _GAP
    title_lines = lettering.wrap(title, text_width, _TITLE_LINES)
    text_height = (len(title_lines) + 1 + len(rows)) * line
    sheet = Image.new("RGB", (text_width + 2 * _GAP, text_height + sum(heights) + _GAP), "white")
    draw = ImageDraw.Draw(sheet)

    top = 0
    for text in title_lines:
        lettering.draw(draw, _GAP, top + _GAP, text, "black")
        top += line
    for left, heading in zip(lefts, headings, strict=True):
        lettering.draw_centred(draw, left + width // 2, top + _GAP, heading, "black")
    top += line

    for row, height in zip(rows, heights, strict=True):
        label = lettering.shorten(row.label, text_width - lettering.width(row.suffix)) + row.suffix
        lettering.draw(draw, _GAP, top + _GAP, label, "#444")
        for left, picture in zip(lefts, row.pictures, strict=True):
            sheet.paste(picture.resize((width, height)), (left, top + line))
        top += line + height
    return sheet
