"""The contact sheet of Preview Dataset: the real crops, with their captions, masks, controls and sound."""

import math
import sys
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from PIL import Image, ImageDraw, ImageOps

from . import last_encoding
from .captions.lines import normalise
from .captions.songs import describe
from .captions.texts import full_caption
from .drawing import draw_insets, tinted, waveform
from .encode import open_cache
from .health.problems import Overflow
from .health.report import bucket_name, report
from .health.survey import Survey
from .items import Dataset
from .keys import pixels_key
from .lettering import Lettering
from .media.cuts import Cut, Geometry, Progress
from .media.decode import Decoded
from .media.plan import plan_cuts

PAGE = 24  # tiles on a page
_LONG_CAPTION = 40  # words, which may be more than CLIP's 75 tokens
_MAX_COLUMNS = 6
_CAPTION_LINES = 3
_LABEL_LINES = 2 + _CAPTION_LINES  # the file's name and its bucket come first

# In pixels. A tile is a square for the picture, with a label below.
_TILE_WIDTH = 256
_FONT_SIZE = 13
_LINE_HEIGHT = 17
_LABEL_TOP = _TILE_WIDTH + 4
_TILE_HEIGHT = _LABEL_TOP + _LABEL_LINES * _LINE_HEIGHT
_GAP = 12
_STRIP_HEIGHT = 40  # of a clip's waveform

_BACKGROUND = (32, 32, 36)


def preview(
    dataset: Dataset, geometry: Geometry, overflow: Overflow | None, folder: Path, page: int, progress: Progress
) -> tuple[Image.Image, str]:
    """One page of the sheet, counted from 1, and the report on the whole dataset. `folder` is the cache's."""
    with closing(open_cache(dataset, folder, "preview")) as cache:
        plan = plan_cuts(dataset, geometry, cache, progress)
        survey = Survey(plan, cache)
        # The page is drawn while all is surveyed. It shifts only if some cuts then turn out to be damaged.
        pictures = _draw_pictures(survey, _on_page(plan.cuts, page), progress)
        findings = survey.findings()
        shown = _on_page(findings.plan.cuts, page)
        shifted = [cut for cut in shown if pixels_key(cut) not in pictures]
        pictures |= _draw_pictures(survey, shifted, progress)

    if overflow is None and any(len(text.split()) > _LONG_CAPTION for item in dataset.items for text in item.captions):
        dataset = Dataset.join([dataset, Dataset(notes=("To check the length of long captions, connect `clip`.",))])
    overflow = last_encoding.remember(dataset, geometry, overflow or (lambda _: ""))
    text = report(dataset, findings, overflow, max_lines=sys.maxsize)
    pages = math.ceil(len(findings.plan.cuts) / PAGE)
    tiles = [_labelled(pictures[pixels_key(cut)], cut) for cut in shown]
    return _arrange(tiles), f"Page {min(page, pages)} of {pages}. {text}"


def _on_page(cuts: Sequence[Cut], page: int) -> Sequence[Cut]:
    """A page past the end is the last."""
    page = min(page, math.ceil(len(cuts) / PAGE))
    return cuts[(page - 1) * PAGE : page * PAGE]


def _draw_pictures(survey: Survey, cuts: Sequence[Cut], progress: Progress) -> dict[str, Image.Image]:
    """Tiles without their labels, by the key of their pixels."""
    tiles = {}
    for cut, decoded in survey.decode(cuts, progress):
        tile = Image.new("RGB", (_TILE_WIDTH, _TILE_HEIGHT), _BACKGROUND)
        if decoded.frames:
            _draw_picture(tile, decoded)
        if decoded.sound:
            tile.paste(waveform(decoded.sound, (_TILE_WIDTH, _STRIP_HEIGHT if decoded.frames else _TILE_WIDTH)))
        tiles[pixels_key(cut)] = tile
    return tiles


def _arrange(tiles: Sequence[Image.Image]) -> Image.Image:
    """A grid with about three columns for every two rows."""
    columns = min(math.ceil(math.sqrt(len(tiles) * 1.5)), _MAX_COLUMNS, len(tiles))
    rows = math.ceil(len(tiles) / columns)
    cell_width = _TILE_WIDTH + _GAP
    cell_height = _TILE_HEIGHT + _GAP
    sheet = Image.new("RGB", (_GAP + columns * cell_width, _GAP + rows * cell_height), _BACKGROUND)
    for index, tile in enumerate(tiles):
        row, column = divmod(index, columns)
        sheet.paste(tile, (_GAP + column * cell_width, _GAP + row * cell_height))
    return sheet


def _draw_picture(tile: Image.Image, decoded: Decoded) -> None:
    """The picture or a clip's first frame, with thumbnails of the controls and of a clip's last frame."""
    picture = ImageOps.contain(tinted(decoded.frames[0], decoded.mask), (_TILE_WIDTH, _TILE_WIDTH))
    tile.paste(picture, ((_TILE_WIDTH - picture.width) // 2, _TILE_WIDTH - picture.height))
    insets = list(decoded.controls)
    if decoded.control_video:
        insets.append(decoded.control_video[0])
    if len(decoded.frames) > 1:
        insets.append(decoded.frames[-1])
    draw_insets(tile, insets, bottom=_TILE_WIDTH)


def _labelled(picture: Image.Image, cut: Cut) -> Image.Image:
    tile = picture.copy()
    item = cut.item
    lettering = Lettering(_FONT_SIZE)
    file_name = item.name.rpartition("/")[2]
    lines = [
        (lettering.shorten(file_name, _TILE_WIDTH), "white"),
        (f"{bucket_name(cut.bucket)}, x{item.options.repeats}, {item.options.role}", "skyblue"),
    ]
    if describe(item.song):
        lines.append((lettering.shorten(describe(item.song), _TILE_WIDTH), "palegreen"))
    caption = normalise(full_caption(item)) or "(no caption)"
    caption_colour = "lightgray" if item.captions else "orange"
    lines += [(line, caption_colour) for line in lettering.wrap(caption, _TILE_WIDTH, _LABEL_LINES - len(lines))]

    draw = ImageDraw.Draw(tile)
    for row, (text, colour) in enumerate(lines):
        lettering.draw(draw, 0, _LABEL_TOP + row * _LINE_HEIGHT, text, colour)
    return tile
