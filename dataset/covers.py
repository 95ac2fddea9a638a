"""The small picture that stands for a dataset in a list."""

import io
from pathlib import Path

from PIL import Image, ImageOps

from .media import pictures, video
from .media.buckets import WHOLE_PICTURE

_SIDE = 128  # pixels


def cover(path: Path) -> bytes:
    """A square WebP of a picture, or of a video's first frame."""
    content = io.BytesIO()
    whole = _first_frame(path) if video.is_video(path) else _small_picture(path)
    ImageOps.fit(whole, (_SIDE, _SIDE)).save(content, "webp")
    return content.getvalue()


def _small_picture(path: Path) -> Image.Image:
    width, height = pictures.measure(path)
    scale = min(1, _SIDE / min(width, height))
    colours, _ = pictures.decode(path, WHOLE_PICTURE, (round(width * scale), round(height * scale)))
    return colours


def _first_frame(path: Path) -> Image.Image:
    with video.open_video(path) as (container, stream):
        pictures.check_size((stream.codec_context.width, stream.codec_context.height))
        frame = next(container.decode(stream))
        return frame.to_image().rotate(frame.rotation, expand=True)
