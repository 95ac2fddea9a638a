"""Decodes a cut into its pixels: the picture or the clip's frames, the mask and the control pictures."""

from dataclasses import dataclass
from pathlib import Path

from PIL import Image, ImageChops

from . import pictures, video
from .cuts import Cut, Unusable, describe_error


@dataclass(frozen=True)
class Decoded:
    frames: list[Image.Image]  # RGB, at the bucket's size. A picture is one frame.
    mask: Image.Image | None  # greyscale, at the bucket's size. White counts in the loss.
    controls: list[Image.Image]  # RGB, each at the size of its own crop


def decode_cut(cut: Cut, flip: bool = False) -> Decoded | Unusable:
    """Returns a failure and does not raise it, so that one damaged file does not end a whole `prefetch`."""
    try:
        frames, alpha = _decode_frames(cut)
        mask = _decode_mask(cut, alpha)
        if mask is not None and mask.getbbox() is None:
            return Unusable("its mask hides all of it")
        if flip:
            frames = [_mirror(frame) for frame in frames]
            mask = _mirror(mask) if mask is not None else None
        return Decoded(frames, mask, decode_controls(cut, flip))
    except MemoryError:  # not the file's fault
        raise
    except Exception as error:  # decoders raise all kinds
        return Unusable(describe_error(error))


def decode_controls(cut: Cut, flip: bool) -> list[Image.Image]:
    controls = []
    for path, crop in zip(cut.item.controls, cut.controls, strict=True):
        control, _ = pictures.decode(path, crop.box, crop.size)
        controls.append(_mirror(control) if flip else control)
    return controls


def _decode_frames(cut: Cut) -> tuple[list[Image.Image], Image.Image | None]:
    """The frames, and the alpha channel if the cut is of a picture that has one."""
    source = cut.item.source
    if cut.clip and isinstance(source, Path):
        return video.decode(source, cut.clip, cut.crop.box, cut.crop.size), None
    picture, alpha = pictures.decode(source, cut.crop.box, cut.crop.size)
    return [picture], alpha


def _decode_mask(cut: Cut, alpha: Image.Image | None) -> Image.Image | None:
    """The mask file, the alpha channel if `alpha_mask` is on, or the product of the two."""
    from_alpha = alpha if cut.item.options.alpha_mask else None
    if cut.item.mask is None:
        return from_alpha
    from_file = pictures.decode_mask(cut.item.mask, cut.crop.box, cut.crop.size)
    if from_alpha is None:
        return from_file
    return ImageChops.multiply(from_alpha, from_file)


def _mirror(image: Image.Image) -> Image.Image:
    return image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
