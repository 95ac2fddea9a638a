"""Chooses the buckets, crops and clips of every item in a dataset, before any pixels are decoded."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import batched
from pathlib import Path

from torch import Tensor

from .. import limits
from ..cache import Cache
from ..items import Dataset, Item, Skip, nothing_usable
from ..options import Options
from ..prefetch import THREADS, prefetch
from .buckets import WHOLE_PICTURE, Size, centre_box, choose_bucket, same_aspect
from .cuts import Crop, Cut, Geometry, Progress, Unusable, describe_error
from .probe import MediaInfo, probe
from .video import Clip, frame_count, is_video

_ITEMS_PER_TASK = 64  # an item that the cache knows takes less time than handing it to a thread


@dataclass(frozen=True, slots=True)
class Plan:
    """The cuts to train on, and what the user should be told was skipped or shortened."""

    cuts: tuple[Cut, ...] = ()
    skipped: tuple[Skip, ...] = ()
    notes: tuple[str, ...] = ()

    def without(self, failures: Mapping[Item, str]) -> "Plan":
        """Skip the items that could not be decoded, each for its reason. Raises ValueError if no cut is left."""
        cuts = tuple(cut for cut in self.cuts if cut.item not in failures)
        skipped = self.skipped + tuple(Skip(item.name, reason) for item, reason in failures.items())
        if not cuts:
            raise nothing_usable("the dataset", skipped)
        return Plan(cuts, skipped, self.notes)


def plan_cuts(dataset: Dataset, geometry: Geometry, cache: Cache, progress: Progress) -> Plan:
    """Plan every item, in threads. An item that cannot be used is skipped."""

    def plan_items(items: Sequence[Item]) -> list[Plan]:
        plans = []
        for item in items:
            try:
                plans.append(_plan_item(item, geometry, cache))
            except Unusable as reason:
                plans.append(Plan(skipped=(Skip(item.name, str(reason)),)))
        return plans

    cuts: list[Cut] = []
    skipped = list(dataset.skipped)
    notes = list(dataset.notes)
    tasks = list(batched(dataset.items, _ITEMS_PER_TASK))
    for done, plans in enumerate(prefetch(plan_items, tasks, THREADS), 1):
        for plan in plans:
            cuts += plan.cuts
            skipped += plan.skipped
            notes += plan.notes
        progress(done, len(tasks))

    epoch = sum(cut.item.options.repeats for cut in cuts)
    if epoch > limits.EPOCH:
        raise ValueError(f"With its repeats an epoch has {epoch:,} samples, over the limit of {limits.EPOCH:,}.")
    return Plan(tuple(cuts), tuple(skipped), tuple(notes))


def _plan_item(item: Item, geometry: Geometry, cache: Cache) -> Plan:
    """A cut for each of the item's buckets and clips. Raises Unusable."""
    clip_length = None
    if is_video(item.source):
        clip_length = geometry.clip_length
        if clip_length is None:
            raise Unusable("it is a video, and this VAE takes only stills")

    media = _probe(item.source, item, cache)
    mask_digest = _mask_digest(item, media.size, cache)
    controls = [_probe(path, item, cache) for path in item.controls]

    clips: Sequence[Clip | None] = [None]
    notes: tuple[str, ...] = ()
    if clip_length is not None:
        clips, notes = _choose_clips(item, media, clip_length)

    cuts = []
    for size, resolution in _choose_buckets(media.size, item.options, geometry.stride):
        crop = Crop(media.digest, centre_box(media.size, size), size)
        control_crops = tuple(_crop_control(control, media.size, crop, resolution, geometry) for control in controls)
        for clip in clips:
            if clip is not None:
                _check_clip_size(item, clip, size)
            cuts.append(Cut(item, crop, clip, mask_digest, control_crops))
    return Plan(tuple(cuts), notes=notes)


def _probe(source: Path | Tensor, item: Item, cache: Cache) -> MediaInfo:
    """Probe an item's picture, mask or control. If a mask or a control is at fault, the reason names that file."""
    try:
        return probe(source, cache)
    except Exception as error:  # decoders raise all kinds
        reason = describe_error(error)
        if isinstance(source, Path) and source is not item.source:
            reason = f"{source.name}: {reason}"
        raise Unusable(reason) from None


def _mask_digest(item: Item, picture_size: Size, cache: Cache) -> str | None:
    if item.mask is None:
        return None
    mask = _probe(item.mask, item, cache)
    if not same_aspect(picture_size, mask.size):
        raise Unusable(f"its mask {item.mask.name} has another shape")
    return mask.digest


def _choose_buckets(size: Size, options: Options, stride: int) -> list[tuple[Size, int]]:
    """Each bucket size of a picture, with the resolution that leads to it, from small to large.

    A small picture may get the same bucket at several resolutions. It is listed once, with the lowest of them.
    """
    resolutions = {}
    for resolution in reversed(options.resolutions):
        bucket = choose_bucket(size, resolution, stride, options.upscale)
        resolutions[bucket] = resolution
    return list(reversed(resolutions.items()))


def _choose_clips(
    item: Item, media: MediaInfo, clip_length: Callable[[int], int]
) -> tuple[list[Clip], tuple[str, ...]]:
    """The clips of a video, and a note if they leave some of its frames out."""
    options = item.options
    fps = options.fps or media.fps
    available = frame_count(media.seconds, fps)
    length = clip_length(min(available, options.frames))
    count = available // length if options.clips == "all" else 1
    clips = [Clip(start=index * length, frames=length, fps=fps) for index in range(count)]

    used = count * length
    if used < available:
        return clips, (f"{item.name}: {used} of its {available} frames are used, in clips of {length}.",)
    return clips, ()


def _check_clip_size(item: Item, clip: Clip, size: Size) -> None:
    if clip.frames * math.prod(size) > limits.CLIP_PIXELS:
        width, height = size
        raise ValueError(
            f"{item.name}: {clip.frames} frames of {width}x{height} are over the limit of "
            f"{limits.CLIP_PIXELS:,} pixels in a clip. Lower `frames` or `resolution`."
        )


def _crop_control(
    control: MediaInfo, picture_size: Size, picture_crop: Crop, resolution: int, geometry: Geometry
) -> Crop:
    """A control with the picture's aspect ratio is cropped like the picture, so that the two stay aligned."""
    aligned = same_aspect(control.size, picture_size)
    if geometry.full_size_controls:
        box = picture_crop.box if aligned else WHOLE_PICTURE
        left, top, right, bottom = box
        width, height = control.size
        size = (round(width * (right - left)), round(height * (bottom - top)))
    elif aligned:
        box = picture_crop.box
        size = picture_crop.size
    else:
        size = choose_bucket(control.size, resolution, geometry.stride, upscale=False)
        box = centre_box(control.size, size)
    return Crop(control.digest, box, size)
