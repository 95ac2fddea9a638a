"""Chooses the clips that are cut from a video, and their frame rate."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from .. import limits
from ..items import Item
from ..rules import Clipping
from .cuts import Geometry, MediaInfo, Unusable, trimmed
from .video import Clip, frame_count

_SAME_RATE = 0.05  # relative. 25 frames a second shown at 24 do not look slow.


def choose_clips(item: Item, media: MediaInfo, geometry: Geometry) -> tuple[list[Clip], list[str]]:
    """The clips, and notes on what they leave out or change. Raises Unusable if the video is too short for any."""
    assert geometry.clip_length
    clipping = item.rules.clipping
    if clipping and clipping.way == "spread":
        return _spread(item, media, geometry.clip_length(clipping.lengths[0]))

    start, end = trimmed(item, media)
    fps, until = _rate_and_frames(item, replace(media, seconds=end), geometry)
    first = _first_frame(start, fps)
    available = until - first
    if available < 1:
        raise Unusable("its trim leaves no frame")
    if clipping is None:
        length = geometry.clip_length(min(available, item.options.frames))
        clipping = Clipping("chunk" if item.options.clips == "all" else "head", (length,))
    clips = [replace(clip, start=first + clip.start) for clip in _cut(clipping, available, fps, geometry.clip_length)]
    if not clips:
        raise Unusable(
            f"it has {available} frames, and the shortest clip that is asked for has {min(clipping.lengths)}"
        )

    notes = []
    used = _covered_frames(clips)
    if used < available:
        lengths = " and ".join(map(str, sorted({clip.frames for clip in clips})))
        notes.append(f"{item.name}: {used} of its {available} frames are used, in clips of {lengths}.")
    is_moving = any(clip.frames > 1 for clip in clips)
    if is_moving and geometry.fps and not math.isclose(fps, geometry.fps, rel_tol=_SAME_RATE):
        speed = "slow" if fps > geometry.fps else "fast"
        notes.append(
            f"{item.name} is taken at {fps:.4g} frames a second, and the model's rate is {geometry.fps:g}, so its "
            f"motion is learnt too {speed}. To convert it, set `fps` to {geometry.fps:g}."
        )
    return clips, notes


def _first_frame(start: float, fps: float) -> int:
    """The first at or after this second, with a tenth of a frame to spare for rounding."""
    return math.ceil(start * fps - 0.1)


def _rate_and_frames(item: Item, media: MediaInfo, geometry: Geometry) -> tuple[float, int]:
    """The rate at which frames are taken, and how many the video then has."""
    clipping = item.rules.clipping
    wanted = item.options.fps or geometry.fps or media.fps
    if clipping and clipping.counts_frames and clipping.source_fps:
        share = min(1, wanted / clipping.source_fps)
        frames = frame_count(media.seconds, media.fps)
        return share * media.fps, math.floor((frames - 1) * share) + 1
    if clipping and clipping.counts_frames and not item.options.fps:
        wanted = media.fps
    return wanted, frame_count(media.seconds, wanted)


def _cut(clipping: Clipping, available: int, fps: float, clip_length: Callable[[int], int]) -> list[Clip]:
    if clipping.way == "full":
        return [Clip(0, clip_length(min(available, clipping.lengths[0])), fps)]
    lengths = sorted({clip_length(length) for length in clipping.lengths})
    fitting = [length for length in lengths if length <= available]
    if clipping.way == "longest":
        return [Clip(0, length, fps) for length in fitting[-1:]]

    starts = {length: _starts(clipping, length, latest=available - length) for length in fitting}
    count = sum(map(len, starts.values()))
    if count > limits.CLIPS:
        raise Unusable(f"it would give {count:,} clips, over the limit of {limits.CLIPS:,}")
    return [Clip(start, length, fps) for length in fitting for start in starts[length]]


def _starts(clipping: Clipping, length: int, latest: int) -> Sequence[int]:
    if clipping.way == "chunk":
        return range(0, latest + 1, length)
    if clipping.way == "slide":
        return range(0, latest + 1, clipping.stride)
    if clipping.way == "uniform":
        return np.unique(np.linspace(0, latest, clipping.count, dtype=int)).tolist()
    return [0]


def _spread(item: Item, media: MediaInfo, length: int) -> tuple[list[Clip], list[str]]:
    """One clip from the video's first frame to its last."""
    start, end = trimmed(item, media)
    last = end - 1 / media.fps
    if length == 1 or last - start < 0.5 / media.fps:
        return [Clip(_first_frame(start, media.fps), 1, media.fps)], []
    # A clip starts a whole number of its own frames into the video, so a trimmed one may start a little late.
    first = math.ceil(start * (length - 1) / (last - start))
    fps = (first + length - 1) / last
    note = f"{item.name}: as in ai-toolkit, {length} frames are spread over all of it, at {fps:.3g} a second."
    return [Clip(first, length, fps)], [note]


def _covered_frames(clips: Sequence[Clip]) -> int:
    covered = 0
    reached = 0
    for clip in sorted(clips, key=lambda clip: clip.start):
        covered += max(0, clip.end - max(clip.start, reached))
        reached = max(reached, clip.end)
    return covered
