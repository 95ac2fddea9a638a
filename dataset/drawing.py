"""Shows a sample's mask, controls and sound, for the contact sheet and the gallery."""

from collections.abc import Sequence

import torch.nn.functional as F
from PIL import Image, ImageDraw, ImageOps

from .given import Sound
from .media.buckets import Size

INSET_SIDE = 76  # pixels
_INSET_SPACING = 84
_MAX_INSETS = 3

_MASK_TINT = (255, 0, 160)
WAVE_BACKGROUND = (16, 16, 20)
_WAVE_PEAK = (60, 130, 100)
_WAVE_BODY = (130, 230, 170)


def tinted(picture: Image.Image, mask: Image.Image | None) -> Image.Image:
    """Tinted where the mask hides it from the loss."""
    if mask is None:
        return picture
    return Image.composite(picture, Image.blend(picture, Image.new("RGB", picture.size, _MASK_TINT), 0.6), mask)


def draw_insets(tile: Image.Image, insets: Sequence[Image.Image], bottom: int) -> None:
    """Framed thumbnails of the first few, in a row that ends at this height."""
    for index, inset in enumerate(insets[:_MAX_INSETS]):
        thumbnail = ImageOps.contain(inset, (INSET_SIDE, INSET_SIDE))
        framed = ImageOps.expand(thumbnail, border=2, fill="white")
        tile.paste(framed, (index * _INSET_SPACING, bottom - framed.height))


def waveform(sound: Sound, size: Size) -> Image.Image:
    """The peaks, and within them the RMS level, with the left channel upwards and the right downwards."""
    width, height = size
    peaks = F.adaptive_max_pool1d(sound.waveform.abs(), width)
    levels = F.adaptive_avg_pool1d(sound.waveform.square(), width).sqrt()
    image = Image.new("RGB", size, WAVE_BACKGROUND)
    draw = ImageDraw.Draw(image)
    middle = height / 2
    for amplitudes, colour in ((peaks, _WAVE_PEAK), (levels, _WAVE_BODY)):
        for x, (left, right) in enumerate(amplitudes.T.tolist()):
            draw.line((x, middle * (1 - left), x, middle * (1 + right)), colour)
    return image
