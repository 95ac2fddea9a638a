"""Decodes cuts into their pixels: the picture or the clip's frames, the mask and the control pictures."""

from collections import defaultdict
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from PIL import Image, ImageChops

from ..prefetch import THREADS, prefetch, run_ahead
from . import pictures
from .buckets import WHOLE_PICTURE
from .cuts import Cut, Unusable, describe_error
from .filters import Display
from .frames import decode_clips

_SMALL_CROP = 0.05  # of a picture's area
_UNCROPPED_SIZE = (64, 64)


@dataclass(frozen=True)
class Decoded:
    frames: list[Image.Image]  # RGB, at the bucket's size. A picture is one frame.
    mask: Image.Image | None  # greyscale, at the bucket's size. White counts in the loss.
    controls: list[Image.Image]  # RGB, each at the size of its own crop
    uncropped: Image.Image | None = None  # a small view of the whole picture, if the crop leaves much out

    def mirrored(self) -> "Decoded":
        mask = pictures.mirror(self.mask) if self.mask is not None else None
        return Decoded(list(map(pictures.mirror, self.frames)), mask, list(map(pictures.mirror, self.controls)))


type Result = tuple[Cut, Decoded | Unusable]


def decode_cuts(cuts: Sequence[Cut]) -> Generator[Result, None, None]:
    """Every cut once, decoded in the background: the pictures in their order, and then each video's clips.

    A failure is given and not raised, so that one damaged file does not end the rest.
    """
    yield from prefetch(_decode_picture, [cut for cut in cuts if cut.clip is None], THREADS)
    # One thread is enough for clips, which are large, and FFmpeg has threads of its own.
    yield from run_ahead(_decode_videos([cut for cut in cuts if cut.clip]))


def decode_controls(cut: Cut) -> list[Image.Image]:
    background = cut.item.rules.framing.control_background
    crops = zip(cut.item.controls, cut.controls, strict=True)
    return [pictures.decode(path, crop.box, crop.size, background)[0] for path, crop in crops]


def _decode_picture(cut: Cut) -> Result:
    try:
        picture, alpha = pictures.decode(cut.item.source, cut.crop.box, cut.crop.size)
        uncropped = None
        if cut.crop.share_lost > _SMALL_CROP:
            uncropped, _ = pictures.decode(cut.item.source, WHOLE_PICTURE, _UNCROPPED_SIZE)
        return cut, _with_companions(cut, [picture], alpha, uncropped)
    except Exception as error:  # decoders raise all kinds
        return cut, _failure(error)


def _decode_videos(cuts: Sequence[Cut]) -> Generator[Result, None, None]:
    by_file = defaultdict(list)
    for cut in cuts:
        by_file[cut.crop.file_digest].append(cut)
    display = Display()
    for of_one_file in by_file.values():
        yield from _decode_video(of_one_file, display)


def _decode_video(cuts: Sequence[Cut], display: Display) -> Iterator[Result]:
    path = cuts[0].item.source
    assert isinstance(path, Path)
    missing = dict.fromkeys(cuts)
    failure = Unusable("it ends early")
    try:
        with closing(decode_clips(path, cuts, display)) as clips:
            for cut, frames in clips:
                result = _with_companions(cut, frames, alpha=None)
                del missing[cut]
                yield cut, result
    except Exception as error:  # decoders raise all kinds
        failure = _failure(error)
    for cut in missing:
        yield cut, failure


def _failure(error: Exception) -> Unusable:
    if isinstance(error, MemoryError):  # not the file's fault
        raise error
    return Unusable(describe_error(error))


def _with_companions(
    cut: Cut, frames: list[Image.Image], alpha: Image.Image | None, uncropped: Image.Image | None = None
) -> Decoded | Unusable:
    mask = _decode_mask(cut, alpha)
    if mask is not None and mask.getbbox() is None:
        return Unusable("its mask hides all of it")
    return Decoded(frames, mask, decode_controls(cut), uncropped)


def _decode_mask(cut: Cut, alpha: Image.Image | None) -> Image.Image | None:
    """The mask file, the alpha channel if `alpha_mask` is on, or the product of the two."""
    rules = cut.item.rules.masks
    mask = alpha if cut.item.options.alpha_mask else None
    if cut.item.mask is not None:
        from_file = pictures.decode_mask(cut.item.mask, cut.crop.box, cut.crop.size, rules.red_only)
        mask = from_file if mask is None else ImageChops.multiply(mask, from_file)
    if mask is None:
        return None
    if rules.invert:
        mask = ImageChops.invert(mask)
    return mask.point([round(255 * rules.floor + value * (1 - rules.floor)) for value in range(256)])
