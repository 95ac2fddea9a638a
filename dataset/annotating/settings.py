"""The widgets of Dataset Items and Update Dataset."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from .. import limits
from ..options import advanced

CaptionMode = Literal["fill missing", "replace", "add before", "add after"]


class ItemSettings(BaseModel):
    model_config = ConfigDict(frozen=True)

    size: Annotated[
        int, Field(ge=64, le=limits.RESOLUTION, description="Larger pictures shrink to this longest side, in pixels.")
    ] = 1024
    per_round: Annotated[
        int, advanced("How many pictures go through the nodes at a time. More need more RAM.", ge=1, le=1024)
    ] = 16


class UpdateSettings(BaseModel):
    model_config = ConfigDict(frozen=True)

    caption_mode: Annotated[CaptionMode, Field(description="What to do where a picture has a caption already.")] = (
        "fill missing"
    )
    mask_use: Annotated[
        Literal["loss mask", "extra crop", "both"],
        Field(description="loss mask: learn what is white. extra crop: also train on a close-up of it."),
    ] = "loss mask"
    background_weight: Annotated[
        float, Field(ge=0, le=1, description="How much what is black counts in a loss mask. At 0 it is not learnt.")
    ] = 0.1
    invert_masks: Annotated[bool, Field(description="For masks in which the subject is black.")] = False
    replace_masks: Annotated[bool, advanced("Also replace loss masks that this node did not make.")] = False
    crop_caption: Annotated[
        str, advanced("Of each extra crop, such as close-up of a face. Empty is the picture's own.", max_length=1000)
    ] = ""
    crop_regions: Annotated[
        Literal["largest", "each"], advanced("Which regions of a mask get a crop. The others may be other people.")
    ] = "largest"
    crop_margin: Annotated[float, advanced("Room on each side of a region, as a share of its size.", ge=0, le=4)] = 0.3
    smallest_crop: Annotated[
        int,
        advanced("Leave out crops with a side of fewer pixels.", ge=limits.SMALLEST_SIDE, le=limits.RESOLUTION),
    ] = 256
