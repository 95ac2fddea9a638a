"""The contact sheet: real crops, with their captions and masks."""

import math
import sys
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont, ImageOps

from .captions import full_caption
from .encode import open_cache
from .items import Dataset, nothing_usable
from .media.cuts import THREADS, Cut, Cutter, Decoded, Geometry, Progress, Unusable, decode
from .prefetch import prefetch
from .report import bucket_name, summary

PAGE = 24
_COLUMNS, _TILE, _GAP, _LINE, _LINES = 6, 256, 12, 17, 5
_BACKGROUND, _MASKED = (32, 32, 36), (255, 0, 160)


def _wrap(text: str, font: ImageFont.FreeTypeFont | ImageFont.ImageFont, most: int) -> list[str]:
    lines = [""]
    for character in text[:400]:
        if font.getlength(lines[-1] + character) > _TILE:
            head, space, tail = lines[-1].rpartition(" ")
            lines[-1:] = [head, tail] if space else [tail, ""]
        lines[-1] += character
    return lines if len(lines) <= most else [*lines[: most - 1], lines[most - 1][:-3] + "..."]


def _tile(cut: Cut) -> Image.Image:
    tile = Image.new("RGB", (_TILE, _TILE + _LINES * _LINE + 4), _BACKGROUND)
    if isinstance(decoded := decode(cut), Decoded):
        picture = decoded.frames[0]
        if decoded.mask:
            tinted = Image.blend(picture, Image.new("RGB", picture.size, _MASKED), 0.6)
            picture = Image.composite(picture, tinted, decoded.mask)
        picture = ImageOps.contain(picture, (_TILE, _TILE))
        tile.paste(picture, ((_TILE - picture.width) // 2, _TILE - picture.height))
        insets = decoded.controls + decoded.frames[1:][-1:]  # a clip shows its last frame
        for index, inset in enumerate(insets[:3]):
            small = ImageOps.expand(ImageOps.contain(inset, (76, 76)), 2, "white")
            tile.paste(small, (index * 84, _TILE - small.height))
    font, options = ImageFont.load_default(13), cut.item.options
    facts = f"{bucket_name(cut.bucket)}, x{options.repeats}, {options.role}"
    lines = [(_wrap(cut.item.name.rpartition("/")[2], font, 1)[0], "white"), (facts, "skyblue")]
    lines += [
        (line, "lightgray" if cut.item.caption else "orange")
        for line in _wrap(full_caption(cut.item) or "(no caption)", font, 3)
    ]
    for row, (text, colour) in enumerate(lines):
        ImageDraw.Draw(tile).text((0, _TILE + 4 + row * _LINE), text, colour, font)
    return tile


def preview(
    dataset: Dataset, geometry: Geometry, folder: Path, page: int, progress: Progress
) -> tuple[Image.Image, str]:
    """One page of the sheet, and the report on the whole dataset."""
    cache = open_cache(dataset, folder, "preview")
    cutter = Cutter(dataset, geometry, cache, progress)

    def damage(cut: Cut) -> str:
        """Some damage shows only in decoding, so every cut is decoded once."""

        def look(_: object = None) -> str:
            return str(result) if isinstance(result := decode(cut), Unusable) else ""

        question = repr((cut.crop.size, cut.clip, cut.mask, cut.item.options.alpha_mask, cut.controls))
        return cache.about(cut.item.source, question, look) if isinstance(cut.item.source, Path) else look()

    failed = {}
    for done, (cut, reason) in enumerate(zip(cutter.cuts, prefetch(damage, cutter.cuts, THREADS), strict=True), 1):
        if reason:
            failed[cut.item] = reason
        progress(done, len(cutter.cuts))
    cache.close()
    cutter.skip(failed)
    if not cutter.cuts:
        raise nothing_usable("the dataset", cutter.skipped)

    pages = math.ceil(len(cutter.cuts) / PAGE)
    page = min(page, pages)
    tiles = list(prefetch(_tile, cutter.cuts[(page - 1) * PAGE : page * PAGE], THREADS))
    width, height = tiles[0].width + _GAP, tiles[0].height + _GAP
    columns = min(_COLUMNS, math.ceil(math.sqrt(len(tiles) * 1.5)), len(tiles))
    sheet = Image.new("RGB", (columns * width + _GAP, math.ceil(len(tiles) / columns) * height + _GAP), _BACKGROUND)
    for index, tile in enumerate(tiles):
        sheet.paste(tile, (_GAP + index % columns * width, _GAP + index // columns * height))
    return sheet, f"Page {page} of {pages}. {summary(cutter, most=sys.maxsize)}"
