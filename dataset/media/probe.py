"""Finds the size, length and digest of a picture, video or audio file, and reads each file only once."""

from pathlib import Path

from blake3 import blake3
from torch import Tensor

from ...storage import digest
from ..cache import Cache
from . import audio, pictures, video
from .buckets import Size
from .cuts import MediaInfo

# These are stored in the cache's index, which answers them until the file changes.
_QUESTION = "media"
_AUDIO_QUESTION = "audio"
_SOUNDTRACK_QUESTION = "soundtrack"
_CHUNK_BYTES = 1024 * 1024


def probe(source: Path | Tensor, cache: Cache) -> MediaInfo:
    """Raises whatever the decoder raises for a damaged file."""
    if not isinstance(source, Path):
        return MediaInfo(digest(source), pictures.measure(source))
    if audio.is_audio(source):
        file_digest, rate, seconds = cache.remember(source, _AUDIO_QUESTION, _read_audio_record)
        return MediaInfo(file_digest, (0, 0), seconds=seconds, has_sound=True, sample_rate=rate)
    file_digest, (width, height), fps, seconds, is_animated = cache.remember(source, _QUESTION, _read_record)
    has_sound = video.is_video(source) and cache.remember(source, _SOUNDTRACK_QUESTION, audio.has_soundtrack)
    return MediaInfo(file_digest, (width, height), fps, seconds, is_animated, has_sound)


def _read_audio_record(path: Path) -> tuple[str, int, float]:
    rate, seconds = audio.measure(path)
    return digest_file(path), rate, seconds


def _read_record(path: Path) -> tuple[str, Size, float, float, bool]:
    """The fields of `MediaInfo`, in the order in which the cache's index stores them."""
    if video.is_video(path):
        size, fps, seconds = video.measure(path)
        return digest_file(path), size, fps, seconds, False
    size = pictures.measure(path)
    return digest_file(path), size, 0, 0, pictures.is_animated(path)


def digest_file(path: Path) -> str:
    hasher = blake3()
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            hasher.update(chunk)
    return hasher.hexdigest(16)
