"""What the user chooses about an export. Each field is a widget, and a flag of the command.

The command's help imports this, so it must not import PyTorch.
"""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field


class ExportSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    # Saved workflows hold the widgets' values by position, so a new field goes at the end.
    name: str = Field(
        default="",
        description="Of the new file in output/loras. Empty makes one from the run, the step and the edits.",
    )
    rank: int = Field(
        default=0,
        ge=0,
        le=4096,
        description="Shrink each layer to at most this rank, by SVD. 0 is no limit.",
    )
    share_kept: float = Field(
        default=1,
        ge=0.01,
        le=1,
        description="Shrink each layer to the lowest rank that keeps this share of its change's norm. 1 keeps all.",
    )
    strength: float = Field(
        default=1,
        ge=-100,
        le=100,
        description="Baked in: at strength 1, the new file does what its source does at this.",
    )
    blocks: str = Field(
        default="",
        description="0-9, 20 keeps only these blocks. 0-9=0.5 scales them, and 20=0 drops one.",
    )
    keys: Literal["unchanged", "kohya", "ComfyUI", "diffusers"] = Field(
        default="unchanged",
        description="The style of the layers' names. Changing it needs `model`.",
    )
    dtype: Literal["unchanged", "fp16", "bf16", "fp32"] = Field(
        default="unchanged",
        description="Of the new file's values.",
    )
    card: Literal["none", "Hugging Face", "Civitai"] = Field(
        default="none",
        description="Also write a model card for this site, in output/cards. Nothing is uploaded.",
    )
    text_strength: float = Field(
        default=1,
        ge=-100,
        le=100,
        description="Scales the text encoder's layers, on top of `strength`. 0 drops them.",
        json_schema_extra={"advanced": True},
    )
    trigger: str = Field(
        default="",
        description="For the file and the card. Empty is the one that the source names.",
        json_schema_extra={"advanced": True},
    )
    base_model: str = Field(
        default="",
        description="For the card. Hugging Face takes a repository, such as black-forest-labs/FLUX.1-dev.",
        json_schema_extra={"advanced": True},
    )
    previews: str = Field(
        default="all",
        description="Which of the checkpoint's previews the card shows: `all`, `none`, or numbers such as 1, 3.",
        json_schema_extra={"advanced": True},
    )
    show_prompts: bool = Field(
        default=False,
        description="Put the previews' prompts on the card. They may be your dataset's captions.",
        json_schema_extra={"advanced": True},
    )
