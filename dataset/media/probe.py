"""Finds the size, length and digest of a picture or video, and reads each file only once until it changes."""

from pathlib import Path

from blake3 import blake3
from torch import Tensor

from ...storage import digest
from ..cache import Cache
from . import pictures, video
from .buckets import Size
from .cuts import MediaInfo

_QUESTION = "media"  # stored in the cache's index
_CHUNK_BYTES = 1024 * 1024


def probe(source: Path | Tensor, cache: Cache) -> MediaInfo:
    """Raises whatever the decoder raises for a damaged file."""
    if not isinstance(source, Path):
        return MediaInfo(digest(source), pictures.measure(source))
    file_digest, (width, height), fps, seconds, is_animated = cache.remember(source, _QUESTION, _read_record)
    return MediaInfo(file_digest, (width, height), fps, seconds, is_animated)


def _read_record(path: Path) -> tuple[str, Size, float, float, bool]:
    """The fields of `MediaInfo`, in the order in which the cache's index stores them."""
    if video.is_video(path):
        size, fps, seconds = video.measure(path)
        return _file_digest(path), size, fps, seconds, False
    size = pictures.measure(path)
    return _file_digest(path), size, 0, 0, pictures.is_animated(path)


def _file_digest(path: Path) -> str:
    hasher = blake3()
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            hasher.update(chunk)
    return hasher.hexdigest(16)
