"""A cut is the part of an item that becomes one example: a crop at one bucket size and, of a video, one clip.

Of an audio file it is one excerpt.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from PIL import UnidentifiedImageError

from ..items import Item
from .audio import Excerpt
from .buckets import Box, Size
from .video import Clip

# Width, height and frames, or for audio 0, 0 and nanoseconds. A plain tuple, because a run's identity holds its repr.
type Bucket = tuple[int, int, int]
type Progress = Callable[[int, int], None]  # is told how much is done, and the total


@dataclass(frozen=True)
class Geometry:
    """The sizes and clip lengths that the encoders accept."""

    stride: int  # pixels along one side of a latent's cell
    # The longest clip that the VAE can make of so many frames. None if the VAE takes only stills.
    clip_length: Callable[[int], int] | None = None
    # Whether the encoders scale control pictures themselves. The text encoder then sees those pictures too.
    full_size_controls: bool = False
    fps: float = 0  # the rate at which the model takes frames to be. 0 if it is told each clip's rate, or is unknown.
    # What is heard: nothing, the soundtracks of clips, or audio files and no pictures at all.
    sound: Literal["none", "soundtracks", "only"] = "none"
    seconds: float = 0  # of the longest audio that the model was trained on


@dataclass(frozen=True, slots=True)
class MediaInfo:
    digest: str
    size: Size  # upright. An audio file has (0, 0).
    fps: float = 0  # of a video
    seconds: float = 0  # of a video or an audio file
    is_animated: bool = False  # of a picture
    has_sound: bool = False
    sample_rate: int = 0  # of an audio file


@dataclass(frozen=True, slots=True)
class Crop:
    """A region of a picture, and the size that it is scaled to."""

    file_digest: str  # of the file's bytes, or of the pixels if they came from another node
    box: Box
    size: Size

    @property
    def share_lost(self) -> float:
        """Of the picture's area."""
        left, top, right, bottom = self.box
        return 1 - (right - left) * (bottom - top)


@dataclass(frozen=True, slots=True)
class Cut:
    """Says which pixels to decode, and holds none. An item has a cut for each of its resolutions and clips."""

    item: Item
    media: MediaInfo
    crop: Crop  # of the picture, and of its mask. An audio file's has only the digest.
    clip: Clip | None  # None for a picture or an audio file
    mask_digest: str | None
    controls: tuple[Crop, ...]  # one for each of `item.controls`
    excerpt: Excerpt | None = None  # of an audio file
    has_sound: bool = False  # whether sound is decoded. A clip's may still turn out to be silent or damaged.
    soundtrack_digest: str | None = None  # of `item.soundtrack`, if that is the sound
    control_video: Crop | None = None
    control_media: MediaInfo | None = None  # of the control video

    @property
    def frames(self) -> int:
        return self.clip.frames if self.clip else 1

    @property
    def bucket(self) -> Bucket:
        if self.excerpt:
            return 0, 0, round(self.excerpt.seconds * 1e9)
        width, height = self.crop.size
        return width, height, self.frames

    @property
    def span(self) -> tuple[float, float]:
        """The start and the length of a clip or an excerpt, in seconds."""
        if self.excerpt:
            return self.excerpt.start, self.excerpt.seconds
        assert self.clip
        return self.clip.start / self.clip.fps, self.clip.frames / self.clip.fps

    @property
    def can_flip(self) -> bool:
        return self.excerpt is None


class Unusable(Exception):
    """An item has to be skipped. The message is a clause that says why, such as "it ends early"."""


def trimmed(item: Item, media: MediaInfo) -> tuple[float, float]:
    """The seconds at which the part that the user chose starts and ends. Raises Unusable if the file has none of it."""
    start, end = item.marks.trim or (0, media.seconds)
    if start and start >= media.seconds:
        raise Unusable(f"it is trimmed to start at {start:g} seconds, but lasts only {media.seconds:.1f}")
    return start, min(end, media.seconds)


def describe_error(error: Exception) -> str:
    """A decoder's error as the message of an `Unusable`."""
    has_no_frame = isinstance(error, StopIteration) or isinstance(error.__cause__, StopIteration)
    if has_no_frame or isinstance(error, UnidentifiedImageError):
        return "it is damaged, or not what its name says"
    return str(getattr(error, "strerror", None) or error)  # `strerror` leaves out the path and the error number
