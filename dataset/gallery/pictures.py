"""Draws an item for the gallery."""

import io
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from PIL import Image, ImageDraw, ImageOps

from ...storage import write_whole
from ..cache import Cache
from ..drawing import INSET_SIDE, WAVE_BACKGROUND, draw_insets, tinted, waveform
from ..items import Item
from ..lettering import Lettering
from ..media import pictures
from ..media.audio import Excerpt, is_audio
from ..media.buckets import WHOLE_PICTURE, Size, fitted
from ..media.cuts import Crop, Cut, MediaInfo, Unusable, describe_error
from ..media.decode import decode_cuts, decode_mask
from ..media.frames import frame_at
from ..media.plan import probe_file
from ..media.video import is_video
from .entries import cuts_of

_TILE_SIDE = 384  # pixels
_LARGE_SIDE = 1280
_QUALITY = 85
_WAVE_SHAPE = 3  # of a large waveform, its width against its height
_PIECE_SECONDS = 60  # of sound that is decoded at a time
_FAULT_FONT_SIZE = 26
_FAULT_LINES = 6


def as_jpeg(draw: Callable[[], Image.Image], kept_at: Path | None = None) -> bytes:
    """A file that cannot be drawn gives a picture that says why, which is not kept."""
    if kept_at:
        with suppress(FileNotFoundError):
            return kept_at.read_bytes()
    content = io.BytesIO()
    try:
        draw().save(content, "JPEG", quality=_QUALITY)
    except Exception as error:  # decoders raise all kinds
        _fault(describe_error(error)).save(content, "JPEG", quality=_QUALITY)
        return content.getvalue()
    if kept_at:
        with suppress(OSError):  # as on a full disk
            write_whole(kept_at, content.getvalue(), durable=False)
    return content.getvalue()


def tile(item: Item, cache: Cache) -> Image.Image:
    """As it is trained on. Of a video, that is the first frame of its first clip."""
    cut = cuts_of(item, cache)[0]
    start, seconds = cut.span if cut.clip or cut.excerpt else (0, 0)
    if cut.excerpt:
        return _waveform(item, cut.media, start, seconds, (_TILE_SIDE, _TILE_SIDE))
    picture = _picture(replace(cut, crop=_shrunk(cut.crop, _TILE_SIDE)), start, with_mask=True)
    controls = list(zip(item.controls, cut.controls, strict=True))
    if item.control_video and cut.control_video:
        controls.append((item.control_video, cut.control_video))
    insets = [_still(path, _shrunk(crop, INSET_SIDE), start)[0] for path, crop in controls]
    if insets:  # they would hide a small picture
        picture = ImageOps.contain(picture, (_TILE_SIDE, _TILE_SIDE))
    draw_insets(picture, insets, picture.height)
    return picture


def whole(item: Item, time: float, with_mask: bool, cache: Cache) -> Image.Image:
    media = probe_file(item.source, item, cache)
    if is_audio(item.source):
        return _waveform(item, media, 0, media.seconds, (_LARGE_SIDE, _LARGE_SIDE // _WAVE_SHAPE))
    return _picture(Cut(item, media, _large(media), None, None, ()), time, with_mask)


def control(item: Item, index: int, time: float, cache: Cache) -> Image.Image:
    path = [*item.controls, item.control_video][index]
    assert path
    return _still(path, _large(probe_file(path, item, cache)), time)[0]


def _picture(cut: Cut, time: float, with_mask: bool) -> Image.Image:
    assert isinstance(cut.item.source, Path)
    picture, alpha = _still(cut.item.source, cut.crop, time)
    return tinted(picture, decode_mask(cut, alpha)) if with_mask else picture


def _still(path: Path, crop: Crop, time: float) -> tuple[Image.Image, Image.Image | None]:
    if is_video(path):
        return frame_at(path, time, crop.box, crop.size), None
    return pictures.decode(path, crop.box, crop.size)


def _large(media: MediaInfo) -> Crop:
    return _shrunk(Crop(media.digest, WHOLE_PICTURE, media.size), _LARGE_SIDE)


def _shrunk(crop: Crop, side: int) -> Crop:
    return replace(crop, size=fitted(crop.size, side))


def _waveform(item: Item, media: MediaInfo, start: float, seconds: float, size: Size) -> Image.Image:
    """Drawn in pieces, since hours of sound would fill the memory. A silent piece stays blank."""
    width, height = size
    count = min(width, math.ceil(seconds / _PIECE_SECONDS))
    crop = Crop(media.digest, WHOLE_PICTURE, media.size)
    columns = {}
    for left, right in pairwise(width * index // count for index in range(count + 1)):
        excerpt = Excerpt(start + seconds * left / width, seconds * (right - left) / width)
        columns[Cut(item, media, crop, None, None, (), excerpt, has_sound=True)] = left, right

    image = Image.new("RGB", size, WAVE_BACKGROUND)
    for cut, decoded in decode_cuts(list(columns)):
        if not isinstance(decoded, Unusable) and decoded.sound:
            left, right = columns[cut]
            image.paste(waveform(decoded.sound, (right - left, height)), (left, 0))
    return image


def _fault(reason: str) -> Image.Image:
    image = Image.new("RGB", (_TILE_SIDE, _TILE_SIDE), WAVE_BACKGROUND)
    draw = ImageDraw.Draw(image)
    lettering = Lettering(_FAULT_FONT_SIZE)
    margin = _FAULT_FONT_SIZE
    for row, line in enumerate(lettering.wrap(f"Not used: {reason}.", _TILE_SIDE - 2 * margin, _FAULT_LINES)):
        lettering.draw(draw, margin, 3 * margin + round(1.3 * margin * row), line, "orange")
    return image
