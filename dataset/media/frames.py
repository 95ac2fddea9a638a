"""Decodes all the clips of a video in one pass, and holds no more frames than the longest of them has."""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import accumulate, chain
from pathlib import Path

import av
from PIL import Image

from .buckets import Box, Size, centre_box
from .cuts import Crop, Cut, Unusable, describe_error
from .filters import TRANSPOSE, Display, Timed, deinterlaced, upright_filters
from .video import Clip, open_video, timed_frames

_SPARE_FRAMES = 1.5  # for which the last frame lasts, in case the length was rounded up
_ROUNDING_SECONDS = 0.005


def decode_clips(
    path: Path, cuts: Sequence[Cut], display: Display
) -> Generator[tuple[Cut, list[Image.Image]], None, None]:
    """Each cut with its frames, as soon as they are decoded. Those that the video is too short for are left out."""
    by_format = defaultdict(list)
    for cut in cuts:
        assert cut.clip
        by_format[cut.crop, cut.clip.fps].append((cut.clip, cut))
    tracks = {crop_and_rate: _Track(clips) for crop_and_rate, clips in by_format.items()}
    own_fps = cuts[0].media.fps

    with open_video(path) as (container, stream):
        frames = timed_frames(container, stream, own_fps)
        first = next(frames)
        turns = upright_filters(first[0])
        for frame, until in _with_end_times(deinterlaced(chain([first], frames)), 1 / own_fps):
            for (crop, _), track in tracks.items():
                box = _box(crop, cuts[0].media.size, frame, first[0], turns)
                convert = partial(display.image, frame, stream.codec_context, turns, box, crop.size)
                yield from track.show(convert, until)
            if all(track.is_done for track in tracks.values()):
                return


def frame_at(path: Path, time: float, box: Box, size: Size) -> Image.Image:
    """For a preview: the frame at about this second, which is found by seeking."""
    with open_video(path) as (container, stream):
        frames = timed_frames(container, stream, fps=1)
        first, _ = next(frames)
        shown = first
        if time:
            wanted = (first.time or 0) + time
            container.seek(math.floor(wanted / (stream.time_base or 1)), stream=stream)
            for shown in container.decode(stream):
                if shown.time is None or shown.time >= wanted - _ROUNDING_SECONDS:
                    break
        return Display().image(shown, stream.codec_context, upright_filters(first), box, size)


class ControlReader:
    """Decodes the control video that these cuts share, in step with their own video."""

    def __init__(self, cuts: Sequence[Cut], display: Display) -> None:
        self._clips = _control_clips(cuts, display)
        self._early: dict[Cut, list[Image.Image]] = {}  # at another frame rate, clips may end in another order

    def close(self) -> None:
        self._clips.close()

    def read(self, cut: Cut) -> list[Image.Image]:
        """Raises Unusable."""
        try:
            while cut not in self._early:
                finished, frames = next(self._clips)
                self._early[finished] = frames
        except StopIteration:
            raise Unusable("its control video ends early") from None
        except (av.FFmpegError, OSError) as error:
            raise Unusable(f"its control video cannot be decoded: {describe_error(error)}") from None
        return self._early.pop(cut)


def _control_clips(cuts: Sequence[Cut], display: Display) -> Generator[tuple[Cut, list[Image.Image]], None, None]:
    """The same clips of the control video, each with the cut that it controls."""
    targets = {}
    for cut in cuts:
        assert cut.control_video
        assert cut.control_media
        targets[replace(cut, media=cut.control_media, crop=cut.control_video)] = cut
    path = cuts[0].item.control_video
    assert path
    with closing(decode_clips(path, list(targets), display)) as clips:
        for control_cut, frames in clips:
            yield targets[control_cut], frames


def _box(crop: Crop, size: Size, frame: av.VideoFrame, first: av.VideoFrame, turns: Sequence[str]) -> Box:
    """A recording can change its shape, as when a phone is turned. Such frames are cropped, and not stretched."""
    growth = (frame.width / first.width, frame.height / first.height)
    if growth == (1, 1):
        return crop.box
    across, down = reversed(growth) if TRANSPOSE in turns else growth
    width, height = size
    return centre_box((round(width * across), round(height * down)), crop.size)


def _with_end_times(frames: Iterable[Timed], period: float) -> Iterator[tuple[av.VideoFrame, float]]:
    """Each frame, and until when it stands for the video.

    At a steady rate that is halfway to the next, so that each moment gets the nearest frame. Through a pause, the
    frame stays until just before the next, as on a screen.
    """
    frames = iter(frames)
    frame, time = next(frames)
    for next_frame, next_time in frames:
        yield frame, next_time - min(next_time - time, period) / 2
        frame = next_frame
        time = next_time
    yield frame, time + _SPARE_FRAMES * period


class _Track:
    """A video at one size and frame rate, and the clips that are cut from it."""

    def __init__(self, clips: Sequence[tuple[Clip, Cut]]) -> None:
        self._waiting = deque(sorted(clips, key=lambda pair: pair[0].end))
        # For each waiting clip, the first frame that it or any later one needs.
        starts = [clip.start for clip, _ in reversed(self._waiting)]
        self._first_needed = deque(reversed(list(accumulate(starts, min))))
        self._fps = clips[0][0].fps
        self._latest: deque[Image.Image] = deque(maxlen=max(clip.frames for clip, _ in clips))
        self._position = 0  # of the next frame

    @property
    def is_done(self) -> bool:
        return not self._waiting

    def show(self, convert: Callable[[], Image.Image], until: float) -> Iterator[tuple[Cut, list[Image.Image]]]:
        """Use one of the file's frames for all moments before `until`. Gives the clips that this completes."""
        end = math.ceil(until * self._fps - 1e-6)
        image = None
        while self._waiting:
            self._position = max(self._position, self._first_needed[0])
            if self._position >= end:
                return
            image = image or convert()
            self._latest.append(image)
            self._position += 1
            while self._waiting and self._waiting[0][0].end == self._position:
                clip, cut = self._waiting.popleft()
                self._first_needed.popleft()
                yield cut, list(self._latest)[-clip.frames :]
