"""A picture, a clip or a sound, and the file of it that a browser shows or plays."""

import io
from dataclasses import dataclass
from fractions import Fraction

import av
import numpy as np
from av.container import OutputContainer
from PIL import Image, ImageDraw, ImageOps
from torch import Tensor

from ..dataset.given import Sound

MEDIA_TYPES = {".png": "image/png", ".webp": "image/webp", ".mp4": "video/mp4", ".flac": "audio/flac"}

_AAC_RATE = 48_000  # AAC takes only some rates, and every browser plays this one
_WAVEFORM_SIZE = 384, 128
_SMALL_SIDE = 512


@dataclass(frozen=True)
class MediaFile:
    suffix: str  # a key of `MEDIA_TYPES`
    content: bytes


@dataclass(frozen=True)
class Media:
    frames: list[Image.Image]  # none for sound alone
    fps: float
    sound: Sound | None = None

    def file(self) -> MediaFile:
        """A PNG, an animated WebP for a silent clip, an MP4 for a clip with sound, or a FLAC for sound alone."""
        if self.sound is not None:
            return MediaFile(".mp4", self.mp4()) if self.frames else MediaFile(".flac", _flac(self.sound))
        first, *rest = self.frames
        content = io.BytesIO()
        if not rest:
            first.save(content, "png", compress_level=3)
            return MediaFile(".png", content.getvalue())
        # Durations are whole milliseconds, so they differ, to keep the rate.
        ends = np.round(np.arange(len(self.frames) + 1) * 1000 / self.fps).astype(int)
        first.save(content, "webp", save_all=True, append_images=rest, duration=np.diff(ends).tolist(), quality=90)
        return MediaFile(".webp", content.getvalue())

    def mp4(self, crf: int = 18) -> bytes:
        """H.264 and AAC, whichever it has. A higher `crf` gives a smaller file."""
        content = io.BytesIO()
        with av.open(content, "w", format="mp4") as container:
            # Every stream has to be there before the first packet.
            video = self._add_video_stream(container, crf) if self.frames else None
            audio = container.add_stream("aac", rate=_AAC_RATE, layout="stereo") if self.sound else None
            if video:
                for picture in self.frames:
                    container.mux(video.encode(av.VideoFrame.from_image(picture)))
                container.mux(video.encode(None))
            if audio and self.sound:
                container.mux(audio.encode(_audio_frame(self.sound)))
                container.mux(audio.encode(None))
        return content.getvalue()

    def still(self) -> Image.Image:
        """The middle frame, or for sound alone its waveform."""
        if self.frames:
            return self.frames[len(self.frames) // 2]
        assert self.sound is not None
        return _waveform_picture(self.sound)

    def _add_video_stream(self, container: OutputContainer, crf: int) -> av.VideoStream:
        rate = Fraction(self.fps).limit_denominator(1001)
        stream = container.add_stream("h264", rate=rate, options={"crf": str(crf)})
        codec = stream.codec_context
        codec.width, codec.height = (side + side % 2 for side in self.frames[0].size)  # colour is stored at half size
        codec.pix_fmt = "yuv420p"
        return stream


def to_pictures(frames: Tensor) -> list[Image.Image]:
    """From [frames, height, width, channels] in 0..1."""
    pixels = (frames[..., :3].float().cpu() * 255).round().byte()
    return [Image.fromarray(frame.numpy()) for frame in pixels]


def small_webp(picture: Image.Image) -> bytes:
    """A copy to show beside others, with no metadata."""
    side = min(_SMALL_SIDE, max(picture.size))
    content = io.BytesIO()
    ImageOps.contain(picture, (side, side)).save(content, "webp", quality=90)
    return content.getvalue()


def _samples(sound: Sound) -> np.ndarray:
    """[2, samples] in -1..1."""
    return sound.waveform.float().cpu().nan_to_num().clamp(-1, 1).expand(2, -1).contiguous().numpy()


def _audio_frame(sound: Sound) -> av.AudioFrame:
    """The encoder converts it to its own rate and format."""
    frame = av.AudioFrame.from_ndarray(_samples(sound), format="fltp", layout="stereo")
    frame.sample_rate = sound.rate
    frame.time_base = Fraction(1, sound.rate)
    frame.pts = 0
    return frame


def _flac(sound: Sound) -> bytes:
    content = io.BytesIO()
    with av.open(content, "w", format="flac") as container:
        stream = container.add_stream("flac", rate=sound.rate, layout="stereo")
        container.mux(stream.encode(_audio_frame(sound)))
        container.mux(stream.encode(None))
    return content.getvalue()


def _waveform_picture(sound: Sound) -> Image.Image:
    width, height = _WAVEFORM_SIZE
    picture = Image.new("RGB", _WAVEFORM_SIZE, "#eee")
    draw = ImageDraw.Draw(picture)
    middle = height / 2
    for x, column in enumerate(np.array_split(_samples(sound), width, axis=1)):
        draw.line([(x, middle * (1 - column.max(initial=0))), (x, middle * (1 - column.min(initial=0)))], "#36c")
    return picture
