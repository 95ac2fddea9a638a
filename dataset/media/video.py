"""Measures video files, and decodes clips from them at any frame rate."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import av
from av.container import InputContainer
from PIL import Image
from torch import Tensor

from .buckets import Box, Size
from .pictures import check_size, crop_and_resize

SUFFIXES = {".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".wmv", ".flv", ".mpg", ".mpeg", ".mts", ".3gp"}
# FFmpeg chooses a format by content, and a playlist under a video's name would make it open other files and hosts.
_CONTAINERS = "mov,matroska,avi,asf,flv,mpeg,mpegts"
_SEEKABLE_CONTAINERS = ("mov", "matroska")  # the others are decoded from their start


@dataclass(frozen=True, slots=True)
class Clip:
    """A run of frames from a video that has been converted to `fps`."""

    start: int  # counted in frames at `fps`
    frames: int
    fps: float


def is_video(source: Path | Tensor) -> bool:
    return isinstance(source, Path) and source.suffix.lower() in SUFFIXES


def measure(path: Path) -> tuple[Size, float, float]:
    """The upright size, the frame rate, and the length in seconds."""
    size = _upright_size(path)
    # A header often gives the audio's length, or none. Packets are exact, and need no decoding.
    with _open(path) as (container, stream):
        fps = _frame_rate(stream)
        packets = [packet.pts for packet in container.demux(stream) if packet.size and not packet.is_discard]
        timestamps = [timestamp for timestamp in packets if timestamp is not None]
        if len(timestamps) < len(packets):
            frames: float = len(packets)
        else:
            first_to_last = (max(timestamps) - min(timestamps)) * stream.time_base  # seconds
            frames = float(first_to_last * fps) + 1
        return size, fps, frames / fps


def frame_count(seconds: float, fps: float) -> int:
    """The whole frames in a video of this length, with a tenth of a frame to spare for rounded timestamps."""
    return max(1, math.floor(seconds * fps + 0.1))


def decode(path: Path, clip: Clip, box: Box, size: Size) -> list[Image.Image]:
    """The clip's frames, upright, cropped to `box` and scaled to `size`.

    Each is the file's nearest frame in time, so converting the frame rate drops or repeats frames.
    """
    images: list[Image.Image] = []

    def repeat_until(frame: av.VideoFrame, end_time: float) -> None:
        """Use `frame` for all of the clip's remaining frames that come before `end_time`."""
        frames_before = math.ceil(end_time * clip.fps - 1e-6) - clip.start
        copies = min(frames_before, clip.frames) - len(images)
        if copies > 0:
            upright = frame.to_image().rotate(frame.rotation, expand=True)
            images.extend([crop_and_resize(upright, box, size)] * copies)

    with _open(path) as (container, stream):
        period = 1 / _frame_rate(stream)
        frames = container.decode(stream)
        frame = next(frames)
        origin = frame.time or 0.0
        time = 0.0  # of `frame`, in seconds after the file's first frame
        if clip.start and frame.time is not None and container.format.name.startswith(_SEEKABLE_CONTAINERS):
            start_time = origin + clip.start / clip.fps
            container.seek(int(start_time / stream.time_base), stream=stream)  # to the key frame before it
            frames = container.decode(stream)
            frame = next(frames)
            time = frame.time - origin  # type: ignore[operator]  # these containers time every frame

        # AVI's timestamps follow the order in which frames are stored, not the order in which they are shown.
        trust_timestamps = container.format.name != "avi"
        for next_frame in frames:
            timestamp = next_frame.time if trust_timestamps else None
            next_time = time + period if timestamp is None else timestamp - origin
            repeat_until(frame, (time + next_time) / 2)
            if len(images) == clip.frames:
                return images
            frame = next_frame
            time = next_time
        repeat_until(frame, time + 1.5 * period)  # the file's last frame

    if len(images) < clip.frames:
        raise ValueError("it ends early")
    return images


@contextmanager
def _open(path: Path) -> Iterator[tuple[InputContainer, av.VideoStream]]:
    """The container and its first video stream."""
    with path.open("rb") as file, av.open(file, "r", container_options={"format_whitelist": _CONTAINERS}) as container:
        if not container.streams.video:
            raise ValueError("it holds no video")
        stream = container.streams.video[0]
        stream.codec_context.thread_type = "AUTO"
        yield container, stream


def _upright_size(path: Path) -> Size:
    """The size as a player shows it: with square pixels, and turned as the camera was held."""
    with _open(path) as (container, stream):
        width = stream.codec_context.width
        height = stream.codec_context.height
        check_size((width, height))
        width = round(width * (stream.sample_aspect_ratio or 1))
        first_frame = next(container.decode(stream))
        is_sideways = first_frame.rotation % 180 != 0
        return (height, width) if is_sideways else (width, height)


def _frame_rate(stream: av.VideoStream) -> float:
    return float(stream.average_rate or stream.guessed_rate)
