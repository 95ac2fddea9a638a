"""What is measured on each cut's pixels: how sharp it is, and a thumbnail by which near-duplicates are found."""

import base64
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageChops

from ..media.decode import Decoded

THUMBNAIL_SIDE = 20
_WORKING_SIDE = 384  # larger pictures are reduced towards this, so that grain does not pass for detail
_EDGE_SPAN = 8  # pixels
_FAINTEST_EDGE = 24  # of 255


class Traits(NamedTuple):
    """A tuple of plain values, since the cache's index stores it."""

    # The share of its strongest edges' contrast that lies between neighbouring pixels. 1 is a hard edge, and 1/8 is
    # one that is at least `_EDGE_SPAN` wide.
    sharpness: float
    encoded_thumbnail: str
    sound_fault: str = ""  # why a clip that was to have sound has none

    @property
    def thumbnail(self) -> np.ndarray:
        """[side, side, 3]"""
        pixels = np.frombuffer(base64.b64decode(self.encoded_thumbnail), np.uint8)
        return pixels.reshape(THUMBNAIL_SIDE, THUMBNAIL_SIDE, 3)


def measure_traits(decoded: Decoded) -> Traits:
    """A clip counts by its first, middle and last frames. Audio counts as one flat frame, which is like no other."""
    frames = decoded.frames or [Image.new("RGB", (THUMBNAIL_SIDE, THUMBNAIL_SIDE))]
    chosen = [frames[index] for index in {0, len(frames) // 2, len(frames) - 1}]
    reduced = [frame.reduce(max(1, min(frame.size) // _WORKING_SIDE)) for frame in chosen]
    views = [decoded.uncropped] if decoded.uncropped else reduced
    thumbnails = [np.asarray(view.resize((THUMBNAIL_SIDE, THUMBNAIL_SIDE), Image.Resampling.BOX)) for view in views]
    thumbnail = np.mean(thumbnails, axis=0).round().astype(np.uint8)
    sharpness = round(max(map(_sharpness, reduced)), 3)
    return Traits(sharpness, base64.b64encode(thumbnail.tobytes()).decode(), decoded.sound_fault)


def _sharpness(image: Image.Image) -> float:
    """In the worse of the two directions, since motion blurs only one. A soft background does not count."""
    grey = image.convert("L")
    ratios = [1.0]
    for across, down in ((1, 0), (0, 1)):
        if min(grey.size) > _EDGE_SPAN:
            contrast = _strongest_change(grey, across * _EDGE_SPAN, down * _EDGE_SPAN)
            if contrast >= _FAINTEST_EDGE:
                ratios.append(_strongest_change(grey, across, down) / contrast)
    return min(ratios)


def _strongest_change(grey: Image.Image, across: int, down: int) -> int:
    """The difference between pixels this far apart that one pair in a thousand exceeds."""
    width, height = grey.size
    change = ImageChops.difference(
        grey.crop((0, 0, width - across, height - down)), grey.crop((across, down, width, height))
    )
    counts = np.cumsum(change.histogram())
    return int(np.searchsorted(counts, 0.999 * counts[-1]))
