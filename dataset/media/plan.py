"""Chooses the buckets, crops, clips and excerpts of every item in a dataset, before any pixels are decoded."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import batched
from pathlib import Path
from random import Random

from torch import Tensor

from .. import limits
from ..cache import Cache
from ..items import Dataset, Item, Skip, nothing_usable, pairing_stem
from ..marks import Marks
from ..prefetch import THREADS, prefetch
from .audio import is_audio
from .buckets import (
    WHOLE_PICTURE,
    Box,
    Size,
    box_size,
    box_within,
    centre_box,
    choose_bucket,
    nearest_shape,
    same_aspect,
)
from .clips import choose_clips
from .cuts import Crop, Cut, Geometry, MediaInfo, Progress, Unusable, describe_error
from .excerpts import choose_excerpts
from .probe import probe
from .tracks import has_soundtrack, sound_notes, why_no_sound, with_control_video
from .video import Clip, is_video

_ITEMS_PER_TASK = 64  # an item that the cache knows takes less time than handing it to a thread
_EDIT_NODE_RESOLUTION = 1024  # to which ComfyUI's Qwen-Image-Edit nodes scale a control picture


@dataclass(frozen=True, slots=True)
class Plan:
    """The cuts to train on, and what the user should be told was skipped or shortened."""

    cuts: tuple[Cut, ...] = ()
    skipped: tuple[Skip, ...] = ()  # of the dataset's items
    warnings: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    def without(self, failures: Mapping[Cut, str]) -> "Plan":
        """Drop the cuts that could not be decoded, each for its reason. Raises ValueError if none is left."""
        cuts = tuple(cut for cut in self.cuts if cut not in failures) if failures else self.cuts
        survivors = {cut.item for cut in cuts}
        skipped = list(self.skipped)
        warnings = list(self.warnings)
        for (item, reason), count in Counter((cut.item, reason) for cut, reason in failures.items()).items():
            if item in survivors:
                parts = "excerpts" if is_audio(item.source) else "clips"
                warnings.append(f"{item.name}: {count} of its {parts} cannot be used, since {reason}.")
            else:
                skipped.append(Skip(item.name, reason))
        if not cuts:
            raise nothing_usable("the dataset", skipped)
        return replace(self, cuts=cuts, skipped=tuple(skipped), warnings=tuple(warnings))


def plan_cuts(dataset: Dataset, geometry: Geometry, cache: Cache, progress: Progress) -> Plan:
    """Plan every item, in threads. An item that cannot be used is skipped."""

    def plan_items(items: Sequence[Item]) -> list[Plan]:
        plans = []
        for item in items:
            try:
                plans.append(plan_item(item, geometry, cache))
            except Unusable as reason:
                warning = Plan(warnings=(f"{item.name}: an extra crop is not used, since {reason}.",))
                plans.append(warning if item.is_extra else Plan(skipped=(Skip(item.name, str(reason)),)))
        return plans

    cuts: list[Cut] = []
    skipped: list[Skip] = []
    warnings: list[str] = []
    notes: list[str] = []
    tasks = list(batched(_framed_like_partners(dataset.items), _ITEMS_PER_TASK))
    for done, plans in enumerate(prefetch(plan_items, tasks, THREADS), 1):
        for plan in plans:
            cuts += plan.cuts
            skipped += plan.skipped
            warnings += plan.warnings
            notes += plan.notes
        progress(done, len(tasks))

    epoch = sum(cut.item.options.repeats for cut in cuts)
    if epoch > limits.EPOCH:
        raise ValueError(f"With its repeats an epoch has {epoch:,} samples, over the limit of {limits.EPOCH:,}.")
    return Plan(tuple(cuts), tuple(skipped), tuple(dict.fromkeys(warnings)), (*sound_notes(cuts, geometry), *notes))


def _framed_like_partners(items: Sequence[Item]) -> Sequence[Item]:
    """A slider's opposite gets the crop and the trim of its training picture, and is left out if that is held out."""
    if not any(item.options.role == "opposite" for item in items):
        return items
    partners = {
        pairing_stem(item.name): item.marks for item in items if item.options.role != "opposite" and not item.is_extra
    }
    framed = []
    for item in items:
        marks = partners.get(pairing_stem(item.name)) if item.options.role == "opposite" and not item.is_extra else None
        if marks is None or not marks.chosen():
            framed.append(item)
        elif not marks.held_out:
            for box in (marks.crop, *(extra.box for extra in marks.extra_crops)):
                framed.append(replace(item, marks=Marks(crop=box, trim=marks.trim), is_extra=box is not marks.crop))
    return framed


def plan_item(item: Item, geometry: Geometry, cache: Cache) -> Plan:
    """A cut for each of the item's buckets and clips. Raises Unusable."""
    if is_audio(item.source):
        return _plan_audio(item, geometry, cache)
    if geometry.sound == "only":
        raise Unusable(f"it is a {'video' if is_video(item.source) else 'picture'}, and this VAE takes only audio")
    if is_video(item.source) and geometry.clip_length is None:
        raise Unusable("it is a video, and this VAE takes only stills")

    media = probe_file(item.source, item, cache)
    if math.prod(media.size) <= item.rules.framing.skip_area:
        raise Unusable("it is no larger than skip_image_resolution")

    clips: Sequence[Clip | None] = [None]
    notes = [f"{item.name} is an animation, and only its first frame is used."] if media.is_animated else []
    if is_video(item.source):
        clips, notes = choose_clips(item, media, geometry)
        if item.options.alpha_mask:
            notes.append("`alpha_mask` is for pictures. A video's transparent parts are trained on as white.")
        if item.options.seconds:
            notes.append("`seconds` is for audio files. `frames` sets the length of a video's clips.")

    cuts = cut_item(item, media, clips, geometry, cache)
    for cut in cuts:
        _check_clip_size(cut)
    warnings: list[str] = []
    if item.control_video:
        cuts, warnings = with_control_video(cuts, probe_file(item.control_video, item, cache))
    if geometry.sound == "soundtracks":
        cuts, sound_warnings = _with_sound(cuts, geometry, cache)
        warnings += sound_warnings
        if item.soundtrack and media.has_sound and any(cut.has_sound for cut in cuts):
            notes.append(f"{item.name}: its sound is taken from {item.soundtrack.name}, and not from its own track.")
    return Plan(tuple(cuts), warnings=tuple(warnings), notes=tuple(notes))


def _plan_audio(item: Item, geometry: Geometry, cache: Cache) -> Plan:
    if geometry.sound != "only":
        raise Unusable("it is an audio file. To train on it, connect the VAE of ACE-Step or Stable Audio to `vae`")
    media = probe_file(item.source, item, cache)
    excerpts, warnings, notes = choose_excerpts(item, media, geometry)
    crop = Crop(media.digest, WHOLE_PICTURE, media.size)
    cuts = tuple(Cut(item, media, crop, None, None, (), excerpt, has_sound=True) for excerpt in excerpts)
    return Plan(cuts, warnings=tuple(warnings), notes=tuple(notes))


def _with_sound(cuts: Sequence[Cut], geometry: Geometry, cache: Cache) -> tuple[list[Cut], list[str]]:
    """One item's cuts, with sound for each that can have it, and warnings about the others."""
    item = cuts[0].item
    reasons = {cut: why_no_sound(cut, geometry) for cut in cuts if has_soundtrack(cut)}
    digest = None
    if item.soundtrack and reasons:
        try:
            digest = probe_file(item.soundtrack, item, cache).digest
        except Unusable as reason:
            reasons = dict.fromkeys(reasons, f"of {reason}")
    heard = {cut: replace(cut, has_sound=True, soundtrack_digest=digest) for cut in reasons if not reasons[cut]}
    warnings = [f"{item.name}: its sound is not used, because {reason}." for reason in reasons.values() if reason]
    return [heard.get(cut, cut) for cut in cuts], warnings


def cut_item(item: Item, media: MediaInfo, clips: Sequence[Clip | None], geometry: Geometry, cache: Cache) -> list[Cut]:
    """These clips at each of the item's buckets. Raises Unusable for a faulty mask or control picture."""
    mask_digest = _mask_digest(item, media.size, cache)
    controls = [probe_file(path, item, cache) for path in item.controls]
    cuts = []
    for size, resolution in _choose_buckets(framed_size(item, media), item, geometry.stride):
        crop = Crop(media.digest, _crop_box(item, media, size), size)
        control_crops = tuple(
            _crop_control(item, control, media.size, crop, resolution, geometry) for control in controls
        )
        cuts += [Cut(item, media, crop, clip, mask_digest, control_crops) for clip in clips]
    return cuts


def probe_file(source: Path | Tensor, item: Item, cache: Cache) -> MediaInfo:
    """Probe one of an item's files. If it is a mask, a control or a soundtrack, the reason names it."""
    try:
        return probe(source, cache)
    except Exception as error:  # decoders raise all kinds
        reason = describe_error(error)
        if isinstance(source, Path) and source is not item.source:
            shown = f"{source.parent.name}/{source.name}" if source is item.control_video else source.name
            reason = f"{shown}: {reason}"
        raise Unusable(reason) from None


def _mask_digest(item: Item, picture_size: Size, cache: Cache) -> str | None:
    if item.mask is None:
        return None
    mask = probe_file(item.mask, item, cache)
    if not same_aspect(picture_size, mask.size):
        raise Unusable(f"its mask {item.mask.name} has another shape")
    return mask.digest


def _choose_buckets(size: Size, item: Item, stride: int) -> list[tuple[Size, int]]:
    """Each bucket size of a picture, with the resolution that leads to it, from small to large.

    A small picture may get the same bucket at several resolutions. It is listed once, with the lowest of them.
    """
    options = item.options
    framing = item.rules.framing
    resolutions = {}
    for resolution in reversed(options.resolutions):
        if framing.shapes:
            bucket = nearest_shape(size, framing.shapes, resolution / options.resolution, stride)
        else:
            bucket = choose_bucket(size, resolution, stride, options.upscale, framing.step)
        resolutions[bucket] = resolution
    return list(reversed(resolutions.items()))


def framed_size(item: Item, media: MediaInfo) -> Size:
    """Of the part of the picture that the user chose, or else of all of it. Raises Unusable if that is too small."""
    if not item.marks.crop:
        return media.size
    size = box_size(media.size, item.marks.crop)
    if min(size) < limits.SMALLEST_SIDE:
        raise Unusable(f"its crop is under the {limits.SMALLEST_SIDE} pixels that a side needs")
    return size


def _crop_box(item: Item, media: MediaInfo, size: Size) -> Box:
    if item.marks.crop:
        return box_within(item.marks.crop, centre_box(framed_size(item, media), size))
    left, top, right, bottom = centre_box(media.size, size)
    if not item.rules.framing.jitter:
        return left, top, right, bottom
    shift = Random(media.digest).uniform(-1, 1)  # the same every time, so that the crop is found in the cache
    return left + shift * left, top + shift * top, right + shift * left, bottom + shift * top


def _check_clip_size(cut: Cut) -> None:
    width, height, frames = cut.bucket
    if width * height * frames > limits.CLIP_PIXELS:
        raise ValueError(
            f"{cut.item.name}: {frames} frames of {width}x{height} are over the limit of "
            f"{limits.CLIP_PIXELS:,} pixels in a clip. Lower `frames` or `resolution`."
        )


def _crop_control(
    item: Item, control: MediaInfo, picture_size: Size, picture_crop: Crop, resolution: int, geometry: Geometry
) -> Crop:
    """A control with the picture's aspect ratio is cropped like the picture, so that the two stay aligned."""
    own_resolution = item.rules.framing.control_resolution
    aligned = same_aspect(control.size, picture_size)
    if geometry.full_size_controls:
        if own_resolution not in (None, _EDIT_NODE_RESOLUTION):
            raise ValueError(
                f"{item.name}: ComfyUI scales this model's control pictures to {_EDIT_NODE_RESOLUTION}x"
                f"{_EDIT_NODE_RESOLUTION} in area. Remove control_resolution and no_resize_control."
            )
        box = picture_crop.box if aligned else WHOLE_PICTURE
        size = box_size(control.size, box)
    elif aligned and own_resolution is None:
        box = picture_crop.box
        size = picture_crop.size
    else:
        size = choose_bucket(control.size, own_resolution or resolution, geometry.stride, upscale=False)
        box = centre_box(control.size, size)
    return Crop(control.digest, box, size)
