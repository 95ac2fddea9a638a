"""What a vision-language model is asked.

A LoRA ties to its trigger whatever the captions leave unsaid. So each instruction asks for what should stay
promptable, and keeps back what is to be learnt.
"""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from ..options import advanced

Instruction = Literal["person", "object", "style", "tags", "edit pair", "own text only"]

_PROSE = "Answer with one to three plain sentences, and nothing else."
_TEXTS: dict[Instruction, str] = {
    "person": (
        "Write a caption for this {medium}. Say what the person is doing, their pose, expression and clothing, the "
        "setting, the lighting and the framing. Call them only a man, a woman or a person. Do not name them, and do "
        f"not describe their face, eyes, skin, hair colour, age or build. {_PROSE}"
    ),
    "object": (
        "Write a caption for this {medium}. Say where the main object is, what is around it, the viewpoint, the "
        "lighting and the framing. Mention the object only by its kind, and do not describe its own shape, colour, "
        f"material, markings or brand. {_PROSE}"
    ),
    "style": (
        "Write a caption for this {medium}. Say only what is shown: the subjects, what they are doing, the setting and "
        "where things are. Do not mention the style, medium, technique, palette, mood or artist, or that it is a "
        f"photo, painting or drawing. {_PROSE}"
    ),
    "tags": (
        "Which things, clothes, actions and surroundings can you see in this {medium}? Leave out names, quality and "
        "the main subject's own looks. Answer with up to 20 short keywords on one line, separated by commas."
    ),
    "edit pair": (
        "The first picture was edited to make the last. What has changed? Answer with one command that would make "
        "this change, starting with a verb, and mention nothing that stays the same."
    ),
    "own text only": "",
}
_CLIP_PREFACE = "These are frames of one video, in order. Treat them as one scene, and include what moves and how."


class CaptionSettings(BaseModel):
    """Each field is a widget of Caption Dataset."""

    model_config = ConfigDict(frozen=True)

    instruction: Annotated[
        Instruction,
        Field(description="What you are training. The captions leave that out, so that the trigger learns it."),
    ] = "person"
    own_text: Annotated[
        str,
        Field(
            description="More for the model to follow, after the instruction.", json_schema_extra={"multiline": True}
        ),
    ] = ""
    write: Annotated[
        Literal["missing captions", "all captions"],
        Field(description="all captions: also replace those that exist, once for each instruction and model."),
    ] = "missing captions"
    max_length: Annotated[int, advanced("The most tokens in a caption.", ge=1, le=4096)] = 256
    temperature: Annotated[float, advanced("How freely words are chosen. 0 takes the likeliest.", ge=0, le=2)] = 0.3
    seed: Annotated[
        int,
        Field(
            ge=0,
            le=2**32 - 1,
            description="Another seed gives other wording.",
            json_schema_extra={"advanced": True, "control_after_generate": "fixed"},
        ),
    ] = 0
    size: Annotated[int, advanced("The longest side of what the model sees, in pixels.", ge=64, le=2048)] = 768
    frames: Annotated[int, advanced("How many frames of a clip the model sees.", ge=1, le=32)] = 4

    def prompt(self, is_clip: bool) -> str:
        if self.instruction == "own text only" and not self.own_text.strip():
            raise ValueError("Caption Dataset: own_text is empty. Type what to ask, or choose another instruction.")
        preface = _CLIP_PREFACE if is_clip and self.instruction != "edit pair" else ""
        instruction = _TEXTS[self.instruction].format(medium="video" if is_clip else "picture")
        return " ".join(filter(None, (preface, instruction, self.own_text.strip())))
