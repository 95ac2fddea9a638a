"""The cuts that release 0.1.0 made of an item, and the files that it could not decode."""

from collections.abc import Callable
from pathlib import Path

from PIL import ExifTags, Image

from ..cache import Cache
from ..items import Item
from ..media.audio import is_audio
from ..media.cuts import Cut, Geometry
from ..media.plan import cut_item
from ..media.probe import probe
from ..media.video import Clip, frame_count, is_video, open_video


def cuts_of(item: Item, geometry: Geometry, cache: Cache) -> list[Cut]:
    """Empty if it skipped the item."""
    if is_audio(item.source) or any(map(is_video, item.controls)):
        return []
    try:
        media = probe(item.source, cache)
        for path in (item.source, item.mask, *item.controls):
            if isinstance(path, Path) and not is_video(path):
                _rewrite_exif(path)
        if not is_video(item.source):
            return cut_item(item, media, [None], geometry, cache)
        if geometry.clip_length is None:
            return []
        return cut_item(item, media, _clips(item, geometry.clip_length), geometry, cache)
    except Exception:  # decoders raise all kinds
        return []


def _rewrite_exif(path: Path) -> None:
    """It turned a picture upright with Pillow's exif_transpose, which does this and fails on a mistyped tag."""
    with Image.open(path) as image:
        exif = image.getexif()
        if exif.get(ExifTags.Base.Orientation) in range(2, 9) and image.format != "TIFF":
            del exif[ExifTags.Base.Orientation]
            exif.tobytes()


def _clips(item: Item, clip_length: Callable[[int], int]) -> list[Clip]:
    """It trusted the header's frame rate, and counted frames that cannot be decoded."""
    assert isinstance(item.source, Path)
    with open_video(item.source) as (container, stream):
        own_fps = float(stream.average_rate or stream.guessed_rate)
        times = [packet.pts for packet in container.demux(stream) if packet.size and not packet.is_discard]
        known = [time for time in times if time is not None]
        span = float((max(known) - min(known)) * stream.time_base * own_fps) + 1 if known == times else len(times)

    fps = item.options.fps or own_fps
    available = frame_count(span / own_fps, fps)
    length = clip_length(min(available, item.options.frames))
    count = available // length if item.options.clips == "all" else 1
    if not _decodes_until(item.source, (count * length - 1) / fps, period=1 / own_fps):
        return []
    return [Clip(index * length, length, fps) for index in range(count)]


def _decodes_until(path: Path, end_time: float, period: float) -> bool:
    """It gave up at a damaged packet, and timed an AVI's frames by counting them."""
    with open_video(path) as (container, stream):
        frames = container.decode(stream)
        first = next(frames)
        first.to_image()  # which fails for some colour tags
        time = 0.0
        for frame in frames:
            if time > end_time:
                return True
            is_counted = container.format.name == "avi" or frame.time is None
            time = time + period if is_counted else (frame.time or 0) - (first.time or 0)
    return time + 1.5 * period > end_time
