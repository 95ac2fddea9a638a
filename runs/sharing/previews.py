"""The pictures, clips and sounds of a model card, without whatever their files said about how they were made."""

import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import av
from PIL import Image, ImageOps

from ..folder import RunFolder
from ..metrics import read_records

_WEBP_METADATA = (b"EXIF", b"XMP ")
_WEBP_METADATA_FLAGS = 0b1100  # in the first byte of the VP8X chunk


@dataclass(frozen=True)
class Preview:
    path: Path
    prompt: str
    step: int


@dataclass(frozen=True)
class Example:
    """One file beside a card."""

    suffix: str
    content: bytes
    prompt: str = ""


def previews_near(folder: RunFolder, step: int) -> list[Preview]:
    """Those of this step, or else of the nearest that has any. Step 0 shows the model alone, so it does not count."""
    by_step = {}
    for record in read_records(folder):
        shown = record.get("previews") or []
        previews = [Preview(folder.previews / Path(one["file"]).name, one["prompt"], record["step"]) for one in shown]
        previews = [preview for preview in previews if preview.path.is_file()]
        if previews and record["step"]:
            by_step[record["step"]] = previews
    return by_step[min(by_step, key=lambda own: abs(own - step))] if by_step else []


def choose_previews(previews: Sequence[Preview], choice: str) -> list[Preview]:
    """From `all`, `none`, or numbers that count from 1."""
    choice = choice.strip().lower()
    if choice == "all":
        return list(previews)
    numbers = [] if choice == "none" else re.findall(r"[^\s,;]+", choice)
    for number in numbers:
        if not (number.isdecimal() and 1 <= int(number) <= len(previews)):
            raise ValueError(
                f"`previews` has {number!r}, and there are {len(previews)} previews. Write all, none, or their numbers."
            )
    return [previews[number - 1] for number in dict.fromkeys(map(int, numbers))]


def example_of_picture(picture: Image.Image, prompt: str = "") -> Example:
    upright = ImageOps.exif_transpose(picture).convert("RGBA" if picture.has_transparency_data else "RGB")
    upright.info.clear()
    content = io.BytesIO()
    upright.save(content, "png")
    return Example(".png", content.getvalue(), prompt)


def example_of_preview(preview: Preview, show_prompt: bool) -> Example:
    path = preview.path
    prompt = preview.prompt if show_prompt else ""
    try:
        if path.suffix == ".png":
            with Image.open(path) as picture:
                return example_of_picture(picture, prompt)
        content = _bare_webp(path.read_bytes()) if path.suffix == ".webp" else _bare_streams(path)
    except (OSError, ValueError, av.FFmpegError) as error:
        raise ValueError(f"The preview {path.name} cannot be read ({error}). Leave it out of `previews`.") from error
    return Example(path.suffix, content, prompt)


def _bare_webp(content: bytes) -> bytes:
    """After a header of 12 bytes, each chunk is a name, a length and its data, padded to an even length."""
    if content[8:12] != b"WEBP":
        raise ValueError("it is no WebP")
    body = bytearray(b"WEBP")
    start = 12
    while start < len(content):
        length = int.from_bytes(content[start + 4 : start + 8], "little")
        end = start + 8 + length + length % 2
        chunk = bytearray(content[start:end])
        if chunk.startswith(b"VP8X"):
            chunk[8] &= ~_WEBP_METADATA_FLAGS
        if not chunk.startswith(_WEBP_METADATA):
            body += chunk
        start = end
    return b"RIFF" + len(body).to_bytes(4, "little") + body


def _bare_streams(path: Path) -> bytes:
    """The same packets in a new container, which has none of the old one's tags."""
    content = io.BytesIO()
    with av.open(path) as source, av.open(content, "w", format=path.suffix[1:]) as target:
        streams = (*source.streams.video, *source.streams.audio)
        copies = {stream.index: target.add_stream_from_template(stream) for stream in streams}
        for packet in source.demux(streams):
            if packet.size:  # each stream ends with an empty one
                packet.stream = copies[packet.stream_index]
                target.mux(packet)
    return content.getvalue()
