"""Opens audio files and soundtracks, and gives their samples in stereo, with the places where a player puts them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import chain, groupby
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from av.container import InputContainer
from av.filter import Graph
from torch import Tensor

from .. import limits
from . import video

SUFFIXES = {".wav", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".m4a", ".aac", ".aif", ".aiff", ".aifc", ".mka", ".wma"}
_CONTAINERS = f"wav,w64,flac,mp3,aac,aiff,{video.CONTAINERS}"
# Timestamps are rounded, and a recorder's waver. Within half a video frame, samples simply follow each other.
_JITTER_SECONDS = 0.02


@dataclass(frozen=True, slots=True)
class Excerpt:
    """A part of an audio file, in seconds. Both are whole numbers of the file's samples."""

    start: float
    seconds: float


class Chunk(NamedTuple):
    position: int  # of its first sample
    samples: np.ndarray  # float32 [2, count], or [1, count] for mono
    rate: int  # the same in all chunks of a file

    @property
    def end(self) -> int:
        return self.position + self.samples.shape[1]


def is_audio(source: Path | Tensor) -> bool:
    return isinstance(source, Path) and source.suffix.lower() in SUFFIXES


def has_soundtrack(path: Path) -> bool:
    with video.open_video(path) as (container, _):
        return bool(container.streams.audio)


def measure(path: Path) -> tuple[int, float]:
    """An audio file's sample rate and length in seconds. A header's length can be a guess, so it is all decoded."""
    with _open(path) as (container, stream):
        if container.format.name not in ("mp3", "aac"):  # whose lengths may be guessed from the first frame's size
            _check_length((container.duration or 0) / av.time_base)
        frames = _decode(container, stream)
        first = next(frames)
        rate = first.sample_rate
        count = float(first.samples)
        for frame in frames:
            count += frame.samples * rate / frame.sample_rate
            _check_length(count / rate)
    return rate, round(count) / rate


def file_chunks(path: Path) -> Iterator[Chunk]:
    """An audio file's samples, one after another from the first, whatever its timestamps say."""
    position = 0
    with _open(path) as (container, stream):
        for _, samples, rate in _in_stereo(_decode(container, stream)):
            chunk = Chunk(position, samples, rate)
            position = chunk.end
            yield chunk


def soundtrack_chunks(path: Path) -> Iterator[Chunk]:
    """A video's sound. Position 0 is the moment at which the first frame that can be decoded is shown."""
    offsets = video.clock_offsets(path)
    offset = offsets[0]
    position = None
    with _open(path) as (container, stream):
        for timestamp, samples, rate in _in_stereo(_decode(container, stream)):
            if position is None:
                position = 0 if timestamp is None else round((timestamp + offset) * rate)
            elif timestamp is not None and abs(timestamp + offset - position / rate) > _JITTER_SECONDS:
                offset = _nearest(offsets, position / rate - timestamp)
                position = round((timestamp + offset) * rate)
            chunk = Chunk(position, samples, rate)
            position = chunk.end
            yield chunk


def _nearest(values: Sequence[float], target: float) -> float:
    return min(values, key=lambda value: abs(value - target))


def _check_length(seconds: float) -> None:
    if seconds > 3600 * limits.AUDIO_HOURS:
        raise ValueError(f"it is longer than the limit of {limits.AUDIO_HOURS} hours")


@contextmanager
def _open(path: Path) -> Iterator[tuple[InputContainer, av.AudioStream]]:
    """The container, and the audio stream that a player would choose."""
    if not path.stat().st_size:
        raise ValueError("it is empty")
    options = {"format_whitelist": _CONTAINERS}
    with path.open("rb") as file, av.open(file, "r", container_options=options) as container:
        stream = container.streams.best("audio")
        if not isinstance(stream, av.AudioStream):
            raise ValueError("it holds no sound that FFmpeg can read")
        yield container, stream


def _decode(container: InputContainer, stream: av.AudioStream) -> Iterator[av.AudioFrame]:
    """FFmpeg drops an encoder's priming and padding. Like a player, this passes over a damaged packet."""
    for packet in container.demux(stream):
        with suppress(av.FFmpegError):
            yield from packet.decode()


def _in_stereo(frames: Iterator[av.AudioFrame]) -> Iterator[tuple[float | None, np.ndarray, int]]:
    """Each frame's timestamp, and its samples at the first frame's rate. A broadcast may change format halfway."""
    first = next(frames)
    rate = first.sample_rate
    for source, run in groupby(chain([first], frames), _format):
        graph = _graph(*source, rate)
        for frame in run:
            timestamp = frame.time
            graph.push(frame)
            with suppress(av.BlockingIOError):  # it has given all that it has
                while True:
                    converted = graph.pull()
                    assert isinstance(converted, av.AudioFrame)
                    yield timestamp, converted.to_ndarray(), rate
                    timestamp = None


def _format(frame: av.AudioFrame) -> tuple[str, str, int, int]:
    return frame.format.name, frame.layout.name, frame.layout.nb_channels, frame.sample_rate


def _graph(sample_format: str, layout: str, channels: int, source_rate: int, rate: int) -> Graph:
    """Mono stays mono, since FFmpeg would lower it by 3 dB. A mixdown is scaled so that it cannot clip."""
    graph = Graph()
    graph.link_nodes(
        graph.add("abuffer", f"sample_fmt={sample_format}:channel_layout={layout}:sample_rate={source_rate}"),
        graph.add("aresample", f"{rate}:rematrix_maxval=1"),
        graph.add("aformat", f"sample_fmts=fltp:channel_layouts={'mono' if channels == 1 else 'stereo'}"),
        graph.add("abuffersink"),
    ).configure()
    return graph
