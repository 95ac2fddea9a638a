"""Small copies of previews, for a report to embed and for the list of runs."""

import io
from contextlib import suppress
from pathlib import Path

import av
import numpy as np
import torch
from PIL import Image, ImageOps, ImageSequence

from ..dataset.given import Sound
from ..sampling.media import Media

_MAX_SIDE = 384
_CRF = 28
_ICON_SIDE = 128


def thumbnail(path: Path) -> tuple[str, bytes]:
    """Its media type and its content. A clip still moves and sounds, and a deleted preview gives no content."""
    if path.suffix in (".mp4", ".flac"):
        media_type = "video/mp4" if path.suffix == ".mp4" else "audio/mp4"
        try:
            return media_type, _read_small(path).mp4(_CRF)
        except (OSError, av.FFmpegError):
            return media_type, b""

    content = io.BytesIO()
    with suppress(OSError), Image.open(path) as image:
        frames = []
        durations = []
        for frame in ImageSequence.Iterator(image):
            frames.append(_shrunk(frame.convert("RGB")))
            durations.append(frame.info.get("duration", 0))
        frames[0].save(content, "webp", save_all=True, append_images=frames[1:], duration=durations)
    return "image/webp", content.getvalue()


def icon(path: Path) -> bytes:
    """A square WebP still of a picture, or of a clip's first frame. Raises OSError if the file has no picture."""
    content = io.BytesIO()
    ImageOps.fit(_first_frame(path), (_ICON_SIDE, _ICON_SIDE)).save(content, "webp")
    return content.getvalue()


def _first_frame(path: Path) -> Image.Image:
    if path.suffix != ".mp4":
        with Image.open(path) as image:
            return image.convert("RGB")
    try:
        with path.open("rb") as file, av.open(file, "r", format="mp4") as container:
            return next(container.decode(video=0)).to_image()
    except (av.FFmpegError, IndexError, StopIteration) as error:
        raise OSError(f"{path.name} has no picture.") from error


def _shrunk(picture: Image.Image) -> Image.Image:
    side = min(_MAX_SIDE, max(picture.size))
    return ImageOps.contain(picture, (side, side))


def _read_small(path: Path) -> Media:
    """A file that `Media` wrote, with sound."""
    pictures = []
    pieces: list[np.ndarray] = []  # each [2, samples]
    with path.open("rb") as file, av.open(file, "r") as container:
        fps = float(container.streams.video[0].average_rate or 0) if container.streams.video else 0
        rate = container.streams.audio[0].codec_context.sample_rate
        to_floats = av.AudioResampler("fltp", "stereo", rate)
        for frame in container.decode():
            if isinstance(frame, av.VideoFrame):
                pictures.append(_shrunk(frame.to_image()))
            elif isinstance(frame, av.AudioFrame):
                pieces += [piece.to_ndarray() for piece in to_floats.resample(frame)]
    return Media(pictures, fps, Sound(torch.from_numpy(np.concatenate(pieces, axis=1)), rate))
