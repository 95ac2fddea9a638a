"""Decodes a picture to what a viewer shows: upright, in sRGB, with 8 bits a channel, on white."""

import importlib
import importlib.util
import io
import math
from collections.abc import Sequence
from functools import cache, lru_cache
from pathlib import Path

import numpy as np
import torch
from PIL import ExifTags, Image, ImageCms, ImageOps
from torch import Tensor

from .. import limits
from .buckets import Box, Size

# Pillow recognises these formats, but renders them with another program or not at all.
_NOT_PICTURES = {"EPS", "WMF", "MPEG", "HDF5", "BUFR", "GRIB"}
_SIDEWAYS_ORIENTATIONS = (5, 6, 7, 8)  # the EXIF values that swap width and height
_DRAFT_MARGIN = 1.5  # a JPEG is decoded at least this much larger than needed, so that it stays sharp


@cache
def formats() -> dict[str, str]:
    """Pillow's format for each file suffix that can be read, such as ".jpg": "JPEG"."""
    if importlib.util.find_spec("pillow_heif"):
        importlib.import_module("pillow_heif").register_heif_opener()
    known = Image.registered_extensions() | {".mpo": "JPEG"}
    return {suffix: name for suffix, name in known.items() if name in Image.OPEN and name not in _NOT_PICTURES}


def measure(source: Path | Tensor) -> Size:
    """The size of a picture once it is upright. Raises ValueError if it is outside the limits."""
    with _open(source) as image:
        check_size(image.size)
        width, height = image.size
        return (height, width) if _is_sideways(image) else (width, height)


def decode(source: Path | Tensor, box: Box, size: Size) -> tuple[Image.Image, Image.Image | None]:
    """The `box` of the upright picture, scaled to `size`: its RGB colours, and its alpha channel if it has one."""
    with _open(source) as original:
        _request_draft(original, box, size)
        profile = original.info.get("icc_profile")
        ImageOps.exif_transpose(original, in_place=True)
        image = crop_and_resize(_to_eight_bits(original), box, size)

    if image.mode not in ("LA", "RGBA"):
        return _to_srgb(image, profile), None
    alpha = image.getchannel("A")
    colours = _to_srgb(image.convert(image.mode.removesuffix("A")), profile)
    white = Image.new("RGB", size, "white")
    return Image.composite(colours, white, alpha), alpha


def decode_mask(path: Path, box: Box, size: Size) -> Image.Image:
    """A greyscale loss mask. White is learnt; black and transparent are not."""
    colours, alpha = decode(path, box, size)
    grey = colours.convert("L")
    if alpha is None:
        return grey
    black = Image.new("L", size)
    return Image.composite(grey, black, alpha)


def check_size(size: Size) -> None:
    width, height = size
    if width * height > limits.PIXELS:
        raise ValueError(f"{width}x{height} is over the limit of {limits.PIXELS:,} pixels")
    if min(size) < limits.SMALLEST_SIDE:
        raise ValueError(f"{width}x{height} is under the {limits.SMALLEST_SIDE} pixels that a side needs")


def crop_and_resize(image: Image.Image, box: Box, size: Size) -> Image.Image:
    """Pillow weights colours by alpha as it resizes, so the colour of transparent pixels does not bleed in."""
    left, top, right, bottom = box
    box_in_pixels = (left * image.width, top * image.height, right * image.width, bottom * image.height)
    return image.resize(size, Image.Resampling.LANCZOS, box_in_pixels)


def to_tensor(images: Sequence[Image.Image]) -> Tensor:
    """Images of one size as floats in 0..1: [count, height, width, 3], or [count, height, width] for greyscale."""
    pixels = np.stack([np.asarray(image) for image in images])
    return torch.from_numpy(pixels).float().div_(255)


def _open(source: Path | Tensor) -> Image.Image:
    if isinstance(source, Tensor):  # [height, width, channels] in 0..1
        pixels = (source.float().cpu() * 255).round().clamp(0, 255).to(torch.uint8)
        return Image.fromarray(pixels.squeeze(-1).numpy())
    readable = set(formats().values())
    image = Image.open(source, formats=[name for name in Image.ID if name in readable])
    if image.format == "TIFF" and math.prod(image.size) <= limits.PIXELS:
        image.load()  # Pillow turns a TIFF upright as it loads, and only then do its size and EXIF agree
    return image


def _is_sideways(image: Image.Image) -> bool:
    return image.getexif().get(ExifTags.Base.Orientation) in _SIDEWAYS_ORIENTATIONS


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
