"""Decides what is cut from each item (its sizes and clips), and decodes those cuts."""

import math
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import batched
from pathlib import Path
from typing import Any

from blake3 import blake3
from PIL import Image, ImageChops

from ...storage import digest
from .. import limits
from ..cache import Cache
from ..items import Dataset, Item, Skip
from ..prefetch import prefetch
from . import pictures, video
from .buckets import Box, Size, bucket, centre_box, same_shape

THREADS = min(8, os.cpu_count() or 1)
type Progress = Callable[[int, int], None]


@dataclass(frozen=True)
class Geometry:
    """What the VAE takes."""

    stride: int
    clip_length: Callable[[int], int] | None = None  # the longest that fits in so many frames; None: stills only
    full_size_controls: bool = False  # for encoders that scale control pictures themselves


@dataclass(frozen=True, slots=True)
class Crop:
    content: str  # the digest of the file's bytes
    box: Box
    size: Size


@dataclass(frozen=True, slots=True)
class Cut:
    item: Item
    crop: Crop
    clip: video.Clip | None
    mask: str | None  # its content
    controls: tuple[Crop, ...]

    @property
    def bucket(self) -> tuple[int, int, int]:
        return *self.crop.size, self.clip.frames if self.clip else 1


@dataclass(frozen=True)
class Decoded:
    frames: list[Image.Image]
    mask: Image.Image | None
    controls: list[Image.Image]


class Unusable(Exception):
    """Why an item is skipped."""


def _reason(error: Exception) -> str:
    if isinstance(error, Image.UnidentifiedImageError | StopIteration):
        return "it is damaged, or not what its name says"
    return str(getattr(error, "strerror", None) or error)


def _is_video(item: Item) -> bool:
    return isinstance(item.source, Path) and item.source.suffix.lower() in video.SUFFIXES


def _inspect(path: Path) -> list[Any]:
    """[content, size, frame rate, seconds]."""
    facts = video.measure(path) if path.suffix.lower() in video.SUFFIXES else (pictures.measure(path), 0, 0)
    hasher = blake3()
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            hasher.update(chunk)
    return [hasher.hexdigest(16), list(facts[0]), *facts[1:]]


class Cutter:
    """Holds the dataset's cuts, with all that was skipped or shortened on the way."""

    def __init__(self, dataset: Dataset, geometry: Geometry, cache: Cache, progress: Progress) -> None:
        self._geometry, self._cache = geometry, cache
        self.cuts: list[Cut] = []
        self.skipped, self.notes = list(dataset.skipped), list(dataset.notes)
        groups = list(batched(dataset.items, 64))
        for done, results in enumerate(prefetch(lambda group: list(map(self._try, group)), groups, THREADS), 1):
            for result in (one for item_results in results for one in item_results):
                {Cut: self.cuts, Skip: self.skipped, str: self.notes}[type(result)].append(result)  # type: ignore[attr-defined]
            progress(done, len(groups))
        if (epoch := sum(cut.item.options.repeats for cut in self.cuts)) > limits.EPOCH:
            raise ValueError(f"With its repeats an epoch has {epoch:,} samples, over the limit of {limits.EPOCH:,}.")

    def _try(self, item: Item) -> list[Cut | Skip | str]:
        try:
            return list(self._cut(item))
        except Unusable as reason:
            return [Skip(item.name, str(reason))]

    def _facts(self, item: Item, source: Any) -> tuple[str, Size, float, float]:
        try:
            if not isinstance(source, Path):
                return digest(source), pictures.measure(source), 0, 0
            content, (width, height), rate, seconds = self._cache.about(source, "facts", _inspect)
        except Exception as error:  # decoders raise all kinds
            raise Unusable(_reason(error) if source is item.source else f"{source.name}: {_reason(error)}") from None
        return content, (width, height), rate, seconds

    def _cut(self, item: Item) -> Iterator[Cut | str]:
        options, stride = item.options, self._geometry.stride
        if _is_video(item) and self._geometry.clip_length is None:
            raise Unusable("it is a video, and this VAE takes only stills")
        content, size, rate, seconds = self._facts(item, item.source)
        mask = None
        if item.mask:
            mask, mask_size, *_ = self._facts(item, item.mask)
            if not same_shape(size, mask_size):
                raise Unusable(f"its mask {item.mask.name} has another shape")
        controls = [self._facts(item, path)[:2] for path in item.controls]
        clips: list[video.Clip | None] = [None]
        if self._geometry.clip_length and _is_video(item):
            fps = options.fps or rate
            count = video.frame_count(seconds, fps)
            length = self._geometry.clip_length(min(count, options.frames))
            starts = range(0, count - length + 1, length) if options.clips == "all" else range(1)
            clips = [video.Clip(start, length, fps) for start in starts]
            if len(clips) * length < count:
                yield f"{item.name}: {len(clips) * length} of its {count} frames are used, in clips of {length}."

        targets = {bucket(size, side, stride, options.upscale): side for side in reversed(options.resolutions)}
        for target, resolution in reversed(targets.items()):
            crop = Crop(content, centre_box(size, target), target)
            inputs = tuple(self._control(*control, size, crop, resolution) for control in controls)
            for clip in clips:
                if clip and clip.frames * math.prod(target) > limits.CLIP_PIXELS:
                    raise ValueError(
                        f"{item.name}: {clip.frames} frames of {target[0]}x{target[1]} are over the limit of "
                        f"{limits.CLIP_PIXELS:,} pixels in a clip. Lower `frames` or `resolution`."
                    )
                yield Cut(item, crop, clip, mask, inputs)

    def _control(self, content: str, size: Size, target_size: Size, target: Crop, resolution: int) -> Crop:
        """A control of the target's shape is cropped with it, so that the two stay aligned."""
        aligned = same_shape(size, target_size)
        if self._geometry.full_size_controls:
            left, top, right, bottom = box = target.box if aligned else (0, 0, 1, 1)
            return Crop(content, box, (round(size[0] * (right - left)), round(size[1] * (bottom - top))))
        if aligned:
            return Crop(content, target.box, target.size)
        own = bucket(size, resolution, self._geometry.stride, upscale=False)
        return Crop(content, centre_box(size, own), own)

    def skip(self, failed: dict[Item, str]) -> None:
        """Drop items that turned out to be damaged."""
        self.skipped += [Skip(item.name, reason) for item, reason in failed.items()]
        self.cuts = [cut for cut in self.cuts if cut.item not in failed]


def decode_controls(cut: Cut, flip: bool) -> list[Image.Image]:
    pairs = zip(cut.item.controls, cut.controls, strict=True)
    return [_mirrored(pictures.decode(path, crop.box, crop.size)[0], flip) for path, crop in pairs]


def _mirrored(image: Image.Image, flip: bool) -> Image.Image:
    return image.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if flip else image


def decode(cut: Cut, flip: bool = False) -> Decoded | Unusable:
    item, box, size = cut.item, cut.crop.box, cut.crop.size
    try:
        mask = None
        if cut.clip and isinstance(item.source, Path):
            frames = video.decode(item.source, cut.clip, box, size)
        else:
            colours, alpha = pictures.decode(item.source, box, size)
            frames, mask = [colours], alpha if item.options.alpha_mask else None
        if item.mask:
            drawn = pictures.decode_mask(item.mask, box, size)
            mask = ImageChops.multiply(mask, drawn) if mask else drawn
        if mask and not mask.getbbox():
            return Unusable("its mask hides all of it")
        return Decoded([_mirrored(f, flip) for f in frames], mask and _mirrored(mask, flip), decode_controls(cut, flip))
    except MemoryError:
        raise
    except Exception as error:  # decoders raise all kinds
        return Unusable(_reason(error))
