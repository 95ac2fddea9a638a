"""What a model is given besides a prompt, for a training sample or a preview."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Literal, NamedTuple

from torch import Tensor

EditStyle = Literal["automatic", "Qwen-Image-Edit before 2509"]
ReferenceMethod = Literal["automatic", "offset", "index", "uxo/uno", "index_timestep_zero"]


@dataclass(frozen=True)
class EditChoices:
    """What an edit model's weights do not tell."""

    edit_style: EditStyle = "automatic"
    reference_method: ReferenceMethod = "automatic"


class Input(StrEnum):
    """The values are words for messages. Cache keys hold the names."""

    CONTROLS = "control picture"
    CONTROL_VIDEO = "control video"
    FIRST_FRAME = "first frame"
    LAST_FRAME = "last frame"
    MASK = "mask"
    SOUND = "sound"
    LYRICS = "lyrics"


class Sound(NamedTuple):
    waveform: Tensor  # [2, samples] in -1..1
    rate: int


@dataclass(frozen=True, slots=True)
class Song:
    """What a music model is told besides the caption. Zero or empty is not known."""

    lyrics: str = ""
    bpm: int = 0
    keyscale: str = ""  # such as "E minor"
    time_signature: int = 0  # beats in a bar
    language: str = ""  # such as "en"


@dataclass(frozen=True)
class Given:
    """Pixels are [frames, height, width, 3] in 0..1, and a picture is one frame."""

    width: int = 0
    height: int = 0
    frames: int = 1
    fps: float = 0  # 0 is the model's own

    controls: tuple[Tensor, ...] = ()
    control_video: Tensor | None = None
    first_frame: Tensor | None = None
    last_frame: Tensor | None = None

    # For inpainting: the whole picture, and [1, height, width] that is 1 where it is painted anew.
    pixels: Tensor | None = None
    mask: Tensor | None = None

    # For audio.
    seconds: float = 0
    song: Song = Song()

    @property
    def inputs(self) -> frozenset[Input]:
        present = {
            Input.CONTROLS: bool(self.controls),
            Input.CONTROL_VIDEO: self.control_video is not None,
            Input.FIRST_FRAME: self.first_frame is not None,
            Input.LAST_FRAME: self.last_frame is not None,
            Input.MASK: self.mask is not None,
            Input.LYRICS: self.song != Song(),
        }
        return frozenset(kind for kind, is_present in present.items() if is_present)
