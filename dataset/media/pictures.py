"""Decodes a picture to what a viewer shows: upright, in sRGB, 8 bits, on white."""

import importlib
import importlib.util
import io
import math
from functools import cache, lru_cache
from pathlib import Path

import numpy as np
import torch
from PIL import ExifTags, Image, ImageCms, ImageOps
from torch import Tensor

from .. import limits
from .buckets import Box, Size

# Pillow knows these, but draws them with another program or not at all.
_NOT_PICTURES = {"EPS", "WMF", "MPEG", "HDF5", "BUFR", "GRIB"}


@cache
def formats() -> dict[str, str]:
    """Pillow's format for each file extension that it reads."""
    if importlib.util.find_spec("pillow_heif"):
        importlib.import_module("pillow_heif").register_heif_opener()
    known = Image.registered_extensions() | {".mpo": "JPEG"}
    return {suffix: name for suffix, name in known.items() if name in Image.OPEN and name not in _NOT_PICTURES}


def _open(source: Path | Tensor) -> Image.Image:
    if isinstance(source, Tensor):
        values = (source.float().cpu() * 255).round().clamp(0, 255).to(torch.uint8)
        return Image.fromarray(values.squeeze(-1).numpy())
    readable = set(formats().values())
    image = Image.open(source, formats=[name for name in Image.ID if name in readable])
    if image.format == "TIFF" and math.prod(image.size) <= limits.PIXELS:
        image.load()  # turns itself upright
    return image


def _is_sideways(image: Image.Image) -> bool:
    return image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)


def check_size(size: Size) -> Size:
    if math.prod(size) > limits.PIXELS:
        raise ValueError(f"{size[0]}x{size[1]} is over the limit of {limits.PIXELS:,} pixels")
    if min(size) < limits.SMALLEST_SIDE:
        raise ValueError(f"{size[0]}x{size[1]} is under the {limits.SMALLEST_SIDE} pixels that a side needs")
    return size


def measure(source: Path | Tensor) -> Size:
    """The upright size."""
    with _open(source) as image:
        width, height = check_size(image.size)
        return (height, width) if _is_sideways(image) else (width, height)


def _eight_bit(image: Image.Image) -> Image.Image:
    """In mode L, LA, RGB, RGBA, CMYK or LAB."""
    if image.mode[0] in "IF":  # Pillow's own conversion clips these to white
        values = np.asarray(image, np.float32)
        white = (
            65535
            if ";16" in image.mode or values.max() > 255
            else 1
            if image.mode == "F" and values.max() <= 2
            else 255
        )
        grey = Image.fromarray((np.nan_to_num(values) * (255 / white)).round().clip(0, 255).astype(np.uint8))
        if "transparency" in image.info:
            grey.putalpha(Image.fromarray(values != image.info["transparency"]))
        return grey
    if image.has_transparency_data:
        return image.convert("LA" if image.mode in ("L", "LA", "La") else "RGBA")
    return image if image.mode in ("L", "RGB", "CMYK", "LAB") else image.convert("RGB")


@lru_cache(16)
def _to_srgb(profile: bytes | None, mode: str) -> ImageCms.ImageCmsTransform | None:
    if not profile and mode != "LAB":
        return None
    try:
        source = ImageCms.createProfile("LAB") if mode == "LAB" else io.BytesIO(profile or b"")
        return ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    except ImageCms.PyCMSError:  # viewers, too, pass over a profile that is damaged or is for another mode
        return None


def fit(image: Image.Image, box: Box, size: Size) -> Image.Image:
    """Pillow weighs colours by alpha as it resizes, so nothing hidden bleeds in."""
    left, top, right, bottom = box
    pixels = (left * image.width, top * image.height, right * image.width, bottom * image.height)
    return image.resize(size, Image.Resampling.LANCZOS, pixels)


def decode(source: Path | Tensor, box: Box, size: Size) -> tuple[Image.Image, Image.Image | None]:
    """The colours of this part of the upright picture at this size, and its alpha if it has any."""
    with _open(source) as file:
        # JPEG can shrink as it decodes, for a fraction of the time. The margin keeps it sharp.
        needed = [math.ceil(1.5 * side / (box[axis + 2] - box[axis])) for axis, side in enumerate(size)]
        file.draft(None, (needed[1], needed[0]) if _is_sideways(file) else (needed[0], needed[1]))
        profile = file.info.get("icc_profile")
        ImageOps.exif_transpose(file, in_place=True)
        image = fit(_eight_bit(file), box, size)
    alpha = image.getchannel("A") if image.mode in ("LA", "RGBA") else None
    colours = image.convert(image.mode[:-1]) if alpha else image
    transform = _to_srgb(profile, colours.mode)
    colours = transform.apply(colours) if transform else colours.convert("RGB")
    if alpha:
        colours = Image.composite(colours, Image.new("RGB", size, "white"), alpha)
    return colours, alpha


def decode_mask(path: Path, box: Box, size: Size) -> Image.Image:
    """White is learnt; black and transparent are not."""
    colours, alpha = decode(path, box, size)
    grey = colours.convert("L")
    return Image.composite(grey, Image.new("L", size), alpha) if alpha else grey
