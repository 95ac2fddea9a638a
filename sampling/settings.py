"""What the user chooses about previews. Each field is a widget: its type, default, range and help."""

from typing import Annotated, Self

from pydantic import Field, model_validator
from pydantic.fields import FieldInfo

from ..adapters.settings import NO_FILE
from ..dataset.given import EditStyle, ReferenceMethod
from ..dataset.options import advanced
from ..host.sampling import SAMPLERS, SCHEDULERS
from ..training.fields import Settings, seed_field

# The value that leaves each of these to `automatic.py`. KSampler takes a cfg of 0, so that one is -1.
AUTOMATIC = {"width": 0, "height": 0, "steps": 0, "cfg": -1}
_SHORTEST_SIDE = 16


def _automatic(name: str, most: int, description: str) -> FieldInfo:
    """Its widget starts as automatic. The field's own default is for an API workflow that leaves the input out."""
    value = AUTOMATIC[name]
    return Field(ge=value, le=most, description=description, json_schema_extra={"starts_at": value})


class SamplerSettings(Settings):
    """What previews and class images share. Keys of both are made from these, so new fields go elsewhere."""

    prompts: Annotated[str, Field(description="One prompt to a line.", json_schema_extra={"multiline": True})] = ""
    negative: Annotated[str, Field(description="The negative prompt for all of them.")] = ""
    width: Annotated[int, _automatic("width", 8192, "In pixels. 0 is that of most of your training pictures.")] = 1024
    height: Annotated[int, _automatic("height", 8192, "In pixels. 0 is that of most of your training pictures.")] = 1024
    frames: Annotated[int, Field(ge=1, le=1024, description="More than 1 makes a clip, with a video model.")] = 1
    seed: Annotated[int, seed_field("The noise that the pictures start from.")] = 0
    steps: Annotated[int, _automatic("steps", 1000, "Sampling steps, as in KSampler. 0 suits the model.")] = 20
    cfg: Annotated[
        float, _automatic("cfg", 100, "As in KSampler. -1 suits the model: 7 for SDXL, 1 for Flux.1 or a turbo.")
    ] = 4
    sampler: Annotated[str, Field(description="As in KSampler.", json_schema_extra={"enum": SAMPLERS})] = "euler"
    scheduler: Annotated[str, Field(description="As in KSampler.", json_schema_extra={"enum": SCHEDULERS})] = "simple"

    @model_validator(mode="after")
    def _check_ranges(self) -> Self:
        for name, side in (("width", self.width), ("height", self.height)):
            if 0 < side < _SHORTEST_SIDE:
                raise ValueError(f"`{name}` is {side}. It takes {_SHORTEST_SIDE} pixels or more, or 0 for automatic.")
        if AUTOMATIC["cfg"] < self.cfg < 0:
            raise ValueError(f"`cfg` is {self.cfg:g}. It takes 0 or more, or -1 for automatic.")
        return self

    @property
    def prompt_lines(self) -> list[str]:
        """Without blank lines."""
        return [line.strip() for line in self.prompts.splitlines() if line.strip()]

    @property
    def prompt_list(self) -> list[str]:
        """Without blank lines and repeats."""
        return list(dict.fromkeys(self.prompt_lines))


class PreviewSettings(SamplerSettings):
    """Pictures, clips or sound to make during training, with the same seed each time. Step 0 is the baseline."""

    prompts: Annotated[
        str,
        Field(
            description="One prompt to a line, in which [trigger] stands for the trigger. With none, two of the "
            "dataset's own samples are previewed.",
            json_schema_extra={"multiline": True},
        ),
    ] = ""
    every: Annotated[
        int, Field(ge=0, le=10_000_000, description="Steps between previews. 0 is at each checkpoint.")
    ] = 0
    lora: Annotated[
        str,
        Field(
            description="A LoRA that is on in previews only, such as a Lightning LoRA for few steps.",
            json_schema_extra={"files": "loras"},
        ),
    ] = NO_FILE
    lora_strength: Annotated[float, Field(ge=-100, le=100, description="Of the LoRAs for previews.")] = 1
    low_noise_lora: Annotated[
        str,
        Field(
            description="For Wan 2.2: the low-noise expert's LoRA for previews. `lora` is then the high-noise one's.",
            json_schema_extra={"files": "loras", "advanced": True},
        ),
    ] = NO_FILE
    denoise: Annotated[float, advanced("As in KSampler. Under 1, some of `latent` is kept.", ge=0.01, le=1)] = 1
    seconds: Annotated[
        float, advanced("For an audio model, the length. 0 is that of `latent`, or else 10.", ge=0, le=1000)
    ] = 0
    lyrics: Annotated[
        str,
        Field(
            description="For a music model, the words of every preview.",
            json_schema_extra={"advanced": True, "multiline": True},
        ),
    ] = ""
    edit_style: Annotated[EditStyle, advanced("For control pictures. In training, automatic follows the dataset.")] = (
        "automatic"
    )
    reference_method: Annotated[
        ReferenceMethod, advanced("For control pictures. In training, automatic follows the dataset.")
    ] = "automatic"

    def for_key(self) -> dict[str, object]:
        """All that changes a preview. Later fields count only when set, so that older runs keep their keys."""
        always = self.model_dump(include=set(SamplerSettings.model_fields))
        return always | self.model_dump(exclude={"every"}, exclude_defaults=True)
