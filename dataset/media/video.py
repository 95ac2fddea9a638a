"""Opens video files, measures them, and gives their frames with the times at which a player shows them."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer
from torch import Tensor

from .buckets import Size
from .filters import TRANSPOSE, upright_filters
from .pictures import check_size

SUFFIXES = {
    *(".mp4", ".m4v", ".mov", ".qt", ".3gp", ".3g2", ".f4v", ".mkv", ".webm", ".avi", ".wmv", ".asf", ".flv"),
    *(".mpg", ".mpeg", ".vob", ".mod", ".mts", ".m2ts", ".m2t", ".ts", ".ogv", ".mxf", ".dv"),
}
# FFmpeg chooses a format by content, and a playlist under a video's name would make it open other files and hosts.
CONTAINERS = "mov,matroska,avi,asf,flv,mpeg,mpegts,ogg,mxf,dv"
# Recordings in these can be joined end to end, and then the clock jumps. FFmpeg takes a jump of this size for a join.
_JOINABLE_CONTAINERS = ("mpeg", "mpegts")
_JOIN_SECONDS = 10
_ALPHA_DECODERS = {"vp8": "libvpx", "vp9": "libvpx-vp9"}
_FALLBACK_FPS = 25  # for a single frame with no rate in its header


@dataclass(frozen=True, slots=True)
class Clip:
    """A run of frames from a video that has been converted to `fps`."""

    start: int  # counted in frames at `fps`
    frames: int
    fps: float

    @property
    def end(self) -> int:
        return self.start + self.frames


def is_video(source: Path | Tensor) -> bool:
    return isinstance(source, Path) and source.suffix.lower() in SUFFIXES


def frame_count(seconds: float, fps: float) -> int:
    """The whole frames in a video of this length, with a tenth of a frame to spare for rounded timestamps."""
    return max(1, math.floor(seconds * fps + 0.1))


def measure(path: Path) -> tuple[Size, float, float]:
    """The size as a player shows it, the usual frame rate, and the length in seconds."""
    with open_video(path) as (container, stream):
        check_size((stream.codec_context.width, stream.codec_context.height))
        first_frame, _ = next(_decode(container, stream))
        width = round(first_frame.width * (stream.sample_aspect_ratio or 1))
        size = (first_frame.height, width) if TRANSPOSE in upright_filters(first_frame) else (width, first_frame.height)
        check_size(size)

    # A header often gives the audio's length, or none, and a wrong rate. Packets are exact, and need no decoding.
    with open_video(path) as (container, stream):
        declared = float(stream.average_rate or stream.guessed_rate or _FALLBACK_FPS)
        is_avi = container.format.name == "avi"
        shown = (packet for packet in _packets(container, stream) if packet.size and not packet.is_discard)
        ticks = [packet.dts if is_avi else packet.pts for packet in shown]
        if None in ticks:
            return size, declared, len(ticks) / declared
        # After a lossless cut, the frames before the first key frame cannot be decoded.
        first_tick = -math.inf if is_avi or first_frame.pts is None else first_frame.pts
        tick_seconds = float(stream.time_base or 0)
        times = sorted({tick * tick_seconds for tick in ticks if tick is not None and tick >= first_tick})
    fps = _usual_rate(times, declared, tick_seconds)
    return size, fps, times[-1] - times[0] + 1 / fps


def timed_frames(
    container: InputContainer, stream: av.VideoStream, fps: float
) -> Iterator[tuple[av.VideoFrame, float]]:
    """Each frame that can be decoded, and its time in seconds after the first. `fps` is the video's usual rate."""
    origin = None
    time = -1 / fps
    for frame, timestamp in _decode(container, stream):
        if timestamp is None:
            time += 1 / fps
        else:
            if origin is None:
                origin = timestamp - (time + 1 / fps)
            time = max(time, timestamp - origin)
        yield frame, time


def clock_offsets(path: Path) -> list[float]:
    """The seconds that turn the file's timestamps into the times of `timed_frames`.

    There is one for each of the recordings that were joined to make the file, so most files have one.
    """
    with open_video(path) as (container, stream):
        _, origin = next(_decode(container, stream))
        tick_seconds = float(stream.time_base or 0)
        if origin is None:
            origin = (stream.start_time or 0) * tick_seconds
        if container.format.name not in _JOINABLE_CONTAINERS:
            return [-origin]
    with open_video(path) as (container, stream):
        offsets = dict.fromkeys(offset for _, offset in _shifted_packets(container, stream))
    return [offset * tick_seconds - origin for offset in offsets]


@contextmanager
def open_video(path: Path) -> Iterator[tuple[InputContainer, av.VideoStream]]:
    """The container, and the video stream that a player would choose. That is not its cover picture."""
    options = {"format_whitelist": CONTAINERS}
    with path.open("rb") as file, av.open(file, "r", container_options=options) as container:
        stream = container.streams.best("video")
        if not isinstance(stream, av.VideoStream):
            raise ValueError("it holds no video")
        if not stream.codec_context:
            raise ValueError("FFmpeg has no decoder for its video")
        stream.codec_context.thread_type = "AUTO"
        yield container, stream


def _usual_rate(times: Sequence[float], declared: float, tick_seconds: float) -> float:
    """The rate between most frames, whatever pauses there are. The header's is more exact, if it fits."""
    gaps = np.diff(times)
    if not len(gaps):
        return declared
    median = np.quantile(gaps, 0.5, method="lower")
    usual = gaps[np.abs(gaps - median) <= median / 2]
    rate = 1 / float(usual.mean())
    rounding = max(tick_seconds / float(usual.sum()), 1e-4)  # relative
    for candidate in (declared, round(rate)):
        if math.isclose(candidate, rate, rel_tol=min(rounding, 0.05)):
            return float(candidate)
    return rate


def _packets(container: InputContainer, stream: av.VideoStream) -> Iterator[av.Packet]:
    """The stream's packets, on one unbroken clock."""
    return (packet for packet, _ in _shifted_packets(container, stream))


def _shifted_packets(container: InputContainer, stream: av.VideoStream) -> Iterator[tuple[av.Packet, int]]:
    """Each packet, and the ticks that have been added to its timestamps."""
    is_joinable = container.format.name in _JOINABLE_CONTAINERS
    longest_gap = _JOIN_SECONDS / (stream.time_base or 1)
    offset = 0
    expected = None
    for packet in container.demux(stream):
        if is_joinable and packet.dts is not None:
            if expected is not None and not -(packet.duration or 0) <= packet.dts + offset - expected <= longest_gap:
                offset = expected - packet.dts
            packet.dts += offset
            if packet.pts is not None:
                packet.pts += offset
            expected = packet.dts + (packet.duration or 0)
        yield packet, offset


def _decode(container: InputContainer, stream: av.VideoStream) -> Iterator[tuple[av.VideoFrame, float | None]]:
    """Frames and their timestamps in seconds. Like a player, this passes over a damaged packet."""
    decoder = _decoder(stream)
    # AVI's timestamps follow the order in which frames are stored, so each belongs to whichever frame is shown next.
    # So do those of a file that was copied from an AVI, in which no packet is shown later than it is decoded.
    is_avi = container.format.name == "avi"
    in_stored_order = is_avi or decoder.has_b_frames
    stored_ticks: deque[int] = deque()
    tick_seconds = float(stream.time_base or 0)
    for packet in _packets(container, stream):
        if in_stored_order and packet.size:
            in_stored_order = is_avi or packet.pts == packet.dts
            if packet.dts is not None:
                stored_ticks.append(packet.dts)
        with suppress(av.InvalidDataError):
            for frame in decoder.decode(packet):
                tick = stored_ticks.popleft() if in_stored_order and stored_ticks else frame.pts
                yield frame, None if tick is None else tick * tick_seconds


def _decoder(stream: av.VideoStream) -> av.VideoCodecContext:
    """FFmpeg's own decoders pass over WebM's transparency, and libvpx reads it."""
    has_alpha = any(key.lower() == "alpha_mode" and value == "1" for key, value in stream.metadata.items())
    name = _ALPHA_DECODERS.get(stream.codec_context.name)
    if not (has_alpha and name):
        return stream.codec_context
    decoder = av.CodecContext.create(name, "r")
    assert isinstance(decoder, av.VideoCodecContext)
    return decoder
