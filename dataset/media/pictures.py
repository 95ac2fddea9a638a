"""Decodes a picture to what a viewer shows: upright, in sRGB, with 8 bits a channel, on white."""

import importlib
import importlib.util
import io
import math
import struct
from collections.abc import Sequence
from functools import cache, lru_cache
from pathlib import Path

import numpy as np
import torch
from PIL import ExifTags, Image, ImageCms
from torch import Tensor

from .. import limits
from ..rules import WHITE, Colour
from ..stamps import stamp
from .buckets import WHOLE_PICTURE, Box, Size

# Pillow recognises these formats, but renders them with another program or not at all.
_NOT_PICTURES = {"EPS", "WMF", "MPEG", "HDF5", "BUFR", "GRIB"}
_ANIMATED_FORMATS = ("GIF", "WEBP", "PNG", "AVIF")  # in others, further frames are thumbnails or depth maps
# What turns a picture upright, by its EXIF orientation.
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_SIDEWAYS_ORIENTATIONS = (5, 6, 7, 8)  # these swap width and height
_DRAFT_MARGIN = 1.5  # a JPEG is decoded at least this much larger than needed, so that it stays sharp
_GLANCE_SIDE = 64  # pixels
_NEARLY = 16  # of 255


@cache
def formats() -> dict[str, str]:
    """Pillow's format for each file suffix that can be read, such as ".jpg": "JPEG"."""
    if importlib.util.find_spec("pillow_heif"):
        importlib.import_module("pillow_heif").register_heif_opener()
    if importlib.util.find_spec("pillow_jxl"):
        importlib.import_module("pillow_jxl")  # it registers itself
    known = Image.registered_extensions() | {".mpo": "JPEG"}
    return {suffix: name for suffix, name in known.items() if name in Image.OPEN and name not in _NOT_PICTURES}


def measure(source: Path | Tensor) -> Size:
    """The size of a picture once it is upright. Raises ValueError if it is outside the limits."""
    with _open(source) as image:
        check_size(image.size)
        width, height = image.size
        return (height, width) if _is_sideways(image) else (width, height)


def is_animated(path: Path) -> bool:
    if formats()[path.suffix.lower()] not in _ANIMATED_FORMATS:
        return False
    with _open(path) as image:
        return image.format in _ANIMATED_FORMATS and getattr(image, "is_animated", False)


def looks_like_mask(path: Path) -> bool:
    """Whether a picture has no colour, and is mostly two flat tones. False if it cannot be read."""
    return _looks_like_mask(path, tuple(stamp(path)))


@lru_cache(100_000)  # a folder is read again each time that its workflow is queued
def _looks_like_mask(path: Path, file_stamp: tuple[int, ...]) -> bool:
    try:
        colours, _ = decode(path, WHOLE_PICTURE, (_GLANCE_SIDE, _GLANCE_SIDE), background=(0, 0, 0))
    except Exception:  # decoders raise all kinds
        return False
    pixels = np.asarray(colours)
    is_grey = np.ptp(pixels, axis=2).max() < _NEARLY
    tones = np.sort(np.bincount(pixels.ravel() // 4, minlength=2))
    return bool(is_grey and tones[-2:].sum() > 0.6 * pixels.size)


def decode(
    source: Path | Tensor, box: Box, size: Size, background: Colour = WHITE
) -> tuple[Image.Image, Image.Image | None]:
    """The `box` of the upright picture, scaled to `size`: its RGB colours, and its alpha channel if it has one."""
    with _open(source) as original:
        _request_draft(original, box, size)
        profile = original.info.get("icc_profile")
        # Not Pillow's exif_transpose, which writes the EXIF data again and fails on any tag of the wrong type.
        turn = _TURNS.get(_orientation(original))
        image = _to_eight_bits(original)
        image = _crop_and_resize(image if turn is None else image.transpose(turn), box, size)

    if image.mode not in ("LA", "RGBA"):
        return _to_srgb(image, profile), None
    alpha = image.getchannel("A")
    colours = _to_srgb(image.convert(image.mode.removesuffix("A")), profile)
    return on_background(colours, alpha, background), alpha


def on_background(colours: Image.Image, alpha: Image.Image, background: Colour = WHITE) -> Image.Image:
    return Image.composite(colours, Image.new("RGB", colours.size, background), alpha)


def decode_mask(path: Path, box: Box, size: Size, red_only: bool) -> Image.Image:
    """A greyscale loss mask. White is learnt; black and transparent are not."""
    colours, alpha = decode(path, box, size)
    grey = colours.getchannel("R") if red_only else colours.convert("L")
    if alpha is None:
        return grey
    black = Image.new("L", size)
    return Image.composite(grey, black, alpha)


def mirror(image: Image.Image) -> Image.Image:
    return image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)


def check_size(size: Size) -> None:
    width, height = size
    if width * height > limits.PIXELS:
        raise ValueError(f"{width}x{height} is over the limit of {limits.PIXELS:,} pixels")
    if min(size) < limits.SMALLEST_SIDE:
        raise ValueError(f"{width}x{height} is under the {limits.SMALLEST_SIDE} pixels that a side needs")


def _crop_and_resize(image: Image.Image, box: Box, size: Size) -> Image.Image:
    """Pillow weights colours by alpha as it resizes, so the colour of transparent pixels does not bleed in."""
    left, top, right, bottom = box
    box_in_pixels = (left * image.width, top * image.height, right * image.width, bottom * image.height)
    return image.resize(size, Image.Resampling.LANCZOS, box_in_pixels)


def to_tensor(images: Sequence[Image.Image]) -> Tensor:
    """Images of one size as floats in 0..1: [count, height, width, 3], or [count, height, width] for greyscale."""
    pixels = np.empty((len(images), *np.asarray(images[0]).shape), np.float32)  # filled in place, since a clip is large
    for index, image in enumerate(images):
        pixels[index] = np.asarray(image)
    return torch.from_numpy(pixels).div_(255)


def _open(source: Path | Tensor) -> Image.Image:
    if isinstance(source, Tensor):  # [height, width, channels] in 0..1
        pixels = (source.float().cpu() * 255).round().clamp(0, 255).to(torch.uint8)
        return Image.fromarray(pixels.squeeze(-1).numpy())
    readable = set(formats().values())
    image = Image.open(source, formats=[name for name in Image.ID if name in readable])
    if image.format == "TIFF" and math.prod(image.size) <= limits.PIXELS:
        image.load()  # Pillow turns a TIFF upright as it loads, and only then do its size and EXIF agree
    return image


def _orientation(image: Image.Image) -> int:
    """1, which is upright, if the EXIF data is missing or damaged. Viewers show such a picture as it is stored."""
    try:
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    except (SyntaxError, ValueError, TypeError, struct.error):
        return 1


def _is_sideways(image: Image.Image) -> bool:
    return _orientation(image) in _SIDEWAYS_ORIENTATIONS


def _request_draft(image: Image.Image, box: Box, size: Size) -> None:
    """Let a JPEG shrink as it is decoded, which takes a fraction of the time. Other formats ignore this."""
    left, top, right, bottom = box
    width, height = size
    needed_width = math.ceil(_DRAFT_MARGIN * width / (right - left))
    needed_height = math.ceil(_DRAFT_MARGIN * height / (bottom - top))
    if _is_sideways(image):
        image.draft(None, (needed_height, needed_width))
    else:
        image.draft(None, (needed_width, needed_height))


def _to_eight_bits(image: Image.Image) -> Image.Image:
    """The image in mode L, LA, RGB, RGBA, CMYK or LAB."""
    if image.mode.startswith(("I", "F")):
        return _deep_grey_to_eight_bits(image)
    if image.has_transparency_data:
        return image.convert("LA" if image.mode in ("L", "LA", "La") else "RGBA")
    if image.mode in ("L", "RGB", "CMYK", "LAB"):
        return image
    return image.convert("RGB")


def _deep_grey_to_eight_bits(image: Image.Image) -> Image.Image:
    """Rescale 16-bit, 32-bit and floating-point greyscale, which Pillow's own conversion would clip to white."""
    values = np.asarray(image, np.float32)
    if ";16" in image.mode or values.max() > 255:
        white = 65535
    elif image.mode == "F" and values.max() <= 2:  # 0..1, with room for overshoot
        white = 1
    else:
        white = 255
    scaled = np.nan_to_num(values) * (255 / white)
    grey = Image.fromarray(scaled.round().clip(0, 255).astype(np.uint8))
    if "transparency" in image.info:  # the one value that stands for transparent
        grey.putalpha(Image.fromarray(values != image.info["transparency"]))
    return grey


def _to_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    transform = _srgb_transform(profile, image.mode)
    return transform.apply(image) if transform else image.convert("RGB")


@lru_cache(16)
def _srgb_transform(profile: bytes | None, mode: str) -> ImageCms.ImageCmsTransform | None:
    """The transform from an ICC profile to sRGB, or None if there is no usable profile."""
    if not profile and mode != "LAB":
        return None
    try:
        source = ImageCms.createProfile("LAB") if mode == "LAB" else io.BytesIO(profile or b"")
        return ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    except ImageCms.PyCMSError:  # viewers also ignore a profile that is damaged or is for another mode
        return None
