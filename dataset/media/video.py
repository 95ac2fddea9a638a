"""Decodes clips from video files."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import av
from PIL import Image

from .buckets import Box, Size
from .pictures import check_size, fit

SUFFIXES = {".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".wmv", ".flv", ".mpg", ".mpeg", ".mts", ".3gp"}
# FFmpeg goes by content, and a playlist under a video's name would have it open other files and hosts.
_CONTAINERS = "mov,matroska,avi,asf,flv,mpeg,mpegts"


@dataclass(frozen=True, slots=True)
class Clip:
    start: int  # in frames at `fps`
    frames: int
    fps: float


@contextmanager
def _open(path: Path) -> Iterator[tuple[Any, Any]]:
    with path.open("rb") as file, av.open(file, "r", container_options={"format_whitelist": _CONTAINERS}) as container:
        if not container.streams.video:
            raise ValueError("it holds no video")
        stream = container.streams.video[0]
        stream.codec_context.thread_type = "AUTO"
        yield container, stream


def _rate(stream: Any) -> float:
    return float(stream.average_rate or stream.guessed_rate)


def measure(path: Path) -> tuple[Size, float, float]:
    """The upright size, the frame rate, and the seconds that it lasts."""
    with _open(path) as (container, stream):
        width, height = check_size((stream.codec_context.width, stream.codec_context.height))
        width = round(width * (stream.sample_aspect_ratio or 1))
        if next(container.decode(stream)).rotation % 180:
            width, height = height, width
    # Headers often count the audio's length, or nothing. Packets are exact, and need no decoding.
    with _open(path) as (container, stream):
        packets = [p.pts for p in container.demux(stream) if p.size and not p.is_discard]
        span = len(packets) - 1 if None in packets else (max(packets) - min(packets)) * stream.time_base * _rate(stream)
        return (width, height), _rate(stream), (float(span) + 1) / _rate(stream)


def frame_count(seconds: float, fps: float) -> int:
    return max(1, math.floor(seconds * fps + 0.1))


def decode(path: Path, clip: Clip, box: Box, size: Size) -> list[Image.Image]:
    """For each moment of the clip, the nearest frame of the file."""
    frames: list[Image.Image] = []

    def show(frame: Any, until: float) -> None:
        wanted = min(clip.frames, math.ceil(until * clip.fps - 1e-6) - clip.start) - len(frames)
        if wanted > 0:
            frames.extend([fit(frame.to_image().rotate(frame.rotation, expand=True), box, size)] * wanted)

    with _open(path) as (container, stream):
        period, decoded = 1 / _rate(stream), container.decode(stream)
        previous = next(decoded)
        origin, moment = previous.time or 0.0, 0.0
        if clip.start and previous.time is not None and container.format.name.startswith(("mov", "matroska")):
            container.seek(int((origin + clip.start / clip.fps) / stream.time_base), stream=stream)
            decoded = container.decode(stream)
            previous = next(decoded)
            moment = previous.time - origin
        for frame in decoded:
            # AVI times frames in the order that they are stored, not shown.
            timed = frame.time is not None and container.format.name != "avi"
            following = frame.time - origin if timed else moment + period
            show(previous, (moment + following) / 2)
            if len(frames) == clip.frames:
                break
            previous, moment = frame, following
        else:
            show(previous, moment + 1.5 * period)
    if len(frames) < clip.frames:
        raise ValueError("it ends early")
    return frames
