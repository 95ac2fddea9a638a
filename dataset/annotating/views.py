"""What a captioner or a masker is shown of an item."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

from PIL import Image, ImageOps
from torch import Tensor

from ..items import Item
from ..media import pictures, video
from ..media.buckets import WHOLE_PICTURE, Box, Size, fitted, same_aspect
from ..media.cuts import Unusable, describe_error
from ..media.filters import Display, deinterlaced, upright_filters
from ..rules import WHITE

_LOWEST_MODEL_FPS = 16  # Wan's, at which a clip of so many frames lasts longest


def whole(item: Item, longest_side: int) -> Image.Image:
    """All of the upright picture, or the middle frame of a clip. Raises Unusable."""
    return _frames(item, item.source, WHOLE_PICTURE, longest_side, 1)[0]


def as_trained(item: Item, longest_side: int, frames: int) -> list[Image.Image]:
    """The user's crop of a picture, or of so many frames from across a clip. Raises Unusable."""
    return _frames(item, item.source, item.marks.crop or WHOLE_PICTURE, longest_side, frames)


def edit_pair(item: Item, longest_side: int) -> list[Image.Image]:
    """The controls, and then the target. All have the target's size, since they go in one batch. Raises Unusable."""
    (target,) = as_trained(item, longest_side, 1)
    shown = []
    for control in controls_of(item):
        lines_up = same_aspect(full_size(control), full_size(item.source))
        box = item.marks.crop if item.marks.crop and lines_up else WHOLE_PICTURE
        (picture,) = _frames(item, control, box, longest_side, 1)
        shown.append(ImageOps.pad(picture, target.size, Image.Resampling.LANCZOS, WHITE))
    return [*shown, target]


def controls_of(item: Item) -> tuple[Path, ...]:
    return (item.control_video,) if item.control_video else item.controls


def full_size(source: Path | Tensor) -> Size:
    """Raises Unusable."""
    with _decoding():
        if isinstance(source, Path) and video.is_video(source):
            return video.measure(source)[0]
        return pictures.measure(source)


@contextmanager
def _decoding() -> Iterator[None]:
    try:
        yield
    except MemoryError:  # not the file's fault
        raise
    except Exception as error:  # decoders raise all kinds
        raise Unusable(describe_error(error)) from error


def _frames(item: Item, source: Path | Tensor, box: Box, longest_side: int, count: int) -> list[Image.Image]:
    with _decoding():
        if isinstance(source, Path) and video.is_video(source):
            return _video_frames(item, source, box, longest_side, count)
        size = fitted(pictures.measure(source), longest_side, box)
        return [pictures.decode(source, box, size)[0]]


def _video_frames(item: Item, path: Path, box: Box, longest_side: int, count: int) -> list[Image.Image]:
    size, fps, seconds = video.measure(path)
    width, height = fitted(size, longest_side, box)
    even_size = (max(2, width - width % 2), max(2, height - height % 2))
    start, end = _trained_span(item, seconds)
    moments = [start + (end - start) * (index + 0.5) / count for index in range(count)]

    display = Display()
    shown = []
    with video.open_video(path) as (container, stream):
        frames = video.timed_frames(container, stream, fps)
        first = next(frames)
        turns = upright_filters(first[0])
        for frame, time in deinterlaced(chain([first], frames)):
            still_ahead = [moment for moment in moments if moment >= time + 1 / fps]
            if still_ahead != moments:
                shown.append(display.image(frame, stream.codec_context, turns, box, even_size))
            moments = still_ahead
            if not moments:
                break
    if not shown:
        raise ValueError("it ends early")
    return shown


def _trained_span(item: Item, seconds: float) -> tuple[float, float]:
    """In seconds: the user's trim, or as much of its start as the first clip can last."""
    start, end = item.marks.trim or (0, seconds)
    end = min(end, seconds)
    if item.options.clips == "first" and item.rules.clipping is None:
        end = min(end, start + item.options.frames / (item.options.fps or _LOWEST_MODEL_FPS))
    return start, end
