"""How a dataset is to be prepared. Each field is a widget: its type, default, range and help."""

import re
import reprlib
from collections.abc import Mapping
from typing import Annotated, Literal, Self, TypedDict, Unpack

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator
from pydantic.fields import FieldInfo

from . import limits

Role = Literal["train", "regularisation", "validation", "opposite"]
CaptionLines = Literal["join", "first", "each"]


class Bounds(TypedDict, total=False):
    """The values that a widget allows, in pydantic's words."""

    ge: float
    gt: float
    le: float
    lt: float
    max_length: int


def advanced(description: str, **bounds: Unpack[Bounds]) -> FieldInfo:
    """A widget that the editor folds away, and that an API workflow may leave out."""
    return Field(description=description, json_schema_extra={"advanced": True}, **bounds)


class Options(BaseModel):
    model_config = ConfigDict(frozen=True)

    trigger: Annotated[str, Field(max_length=1000, description="Put before each caption that lacks it.")] = ""
    repeats: Annotated[
        int, Field(ge=1, le=limits.REPEATS, description="Times that each picture is shown in an epoch.")
    ] = 1
    resolution: Annotated[
        int,
        Field(
            ge=limits.SMALLEST_SIDE,
            le=limits.RESOLUTION,
            description="Larger pictures shrink to the area of a square with this side, keeping their shape.",
        ),
    ] = 1024
    role: Annotated[
        Role,
        Field(
            description="train: learn it. regularisation: keep the model able to draw it. validation: only score it. "
            "opposite: the other end of a slider, with the same file names as train."
        ),
    ] = "train"
    more_resolutions: Annotated[str, advanced("Also train at these, such as 512, 768.")] = ""
    upscale: Annotated[bool, advanced("Enlarge pictures that are smaller than the resolution.")] = False
    flip: Annotated[bool, advanced("Mirror pictures half of the time.")] = False
    class_words: Annotated[
        str, advanced("What the subject is, such as man. Also the caption of pictures with none.", max_length=1000)
    ] = ""
    caption_dropout: Annotated[float, advanced("The share of steps with an empty caption.", ge=0, le=1)] = 0.05
    shuffle_tags: Annotated[bool, advanced("Vary the order of a caption's comma-separated tags.")] = False
    keep_tags: Annotated[int, advanced("Leading tags that shuffling leaves in place.", ge=0, le=1000)] = 1
    alpha_mask: Annotated[bool, advanced("Learn nothing where a picture is transparent.")] = False
    control_folder: Annotated[str, advanced("For edit models: a folder of input pictures with the same names.")] = ""
    frames: Annotated[int, advanced("The longest clip to take from a video.", ge=1, le=limits.FRAMES)] = 81
    fps: Annotated[
        float, advanced("Convert videos to this frame rate. 0 is the model's own, such as Wan's 16.", ge=0, le=240)
    ] = 0
    clips: Annotated[Literal["first", "all"], advanced("Take a video's first clip, or cut all of it up.")] = "first"
    first_frame: Annotated[
        bool, advanced("Give the model each clip's first frame. An image-to-video model always gets it.")
    ] = False
    caption_lines: Annotated[
        CaptionLines,
        advanced("For a caption of several lines. join: as one. first: only that line. each: a random line each time."),
    ] = "join"
    last_frame: Annotated[bool, advanced("For first-and-last-frame video: give the model each clip's last frame.")] = (
        False
    )
    seconds: Annotated[
        float, advanced("The longest excerpt to take from an audio file. 0 is the model's own limit.", ge=0, le=600)
    ] = 0
    tag_dropout: Annotated[
        float, advanced("The chance that each tag after `keep_tags` is left out of a caption.", ge=0, le=1)
    ] = 0
    trainer_keys: Annotated[
        str,
        advanced(
            "Another trainer's dataset keys, such as kohya: {enable_bucket: true, bucket_reso_steps: 32}.",
            max_length=limits.CAPTION_BYTES,
        ),
    ] = ""

    @field_validator("more_resolutions")
    @classmethod
    def _check_resolutions(cls, text: str) -> str:
        for word in re.findall(r"[^\s,;]+", text):
            if not (word.isdecimal() and limits.SMALLEST_SIDE <= int(word) <= limits.RESOLUTION):
                raise ValueError(f"{word!r} is not a number from {limits.SMALLEST_SIDE} to {limits.RESOLUTION}")
        return text

    @property
    def resolutions(self) -> list[int]:
        """Every resolution to train at, from small to large."""
        more = [int(word) for word in re.findall(r"\d+", self.more_resolutions)]
        return sorted({self.resolution, *more})

    def chosen(self) -> dict[str, object]:
        """The fields that are not at their defaults."""
        return self.model_dump(exclude_defaults=True)

    def with_defaults(self, where: str, defaults: Mapping[str, object]) -> Self:
        """With another trainer's defaults in the fields that the user has left alone.

        Beside `trainer_keys`, all count as chosen: an imported recipe may ask for what is also Graft's default.
        """
        if self.trainer_keys.strip():
            return self
        return self.changed(where, **{**defaults, **self.chosen()})

    def held_out(self) -> Self:
        """For a picture that is moved to validation, where each is scored once."""
        return self.model_copy(update={"role": "validation", "repeats": 1})

    def changed(self, where: str, **changes: object) -> Self:
        """A validated copy with some fields changed. `where` names the file or node to blame in an error."""
        try:
            return self.model_validate(self.model_dump() | changes)
        except ValidationError as error:
            first = error.errors()[0]
            field = first["loc"][0]
            raise ValueError(f"{where}: {field} cannot be {reprlib.repr(first['input'])}. {first['msg']}.") from None
