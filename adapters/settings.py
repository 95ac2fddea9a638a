"""What the user chooses about the adapter. Each field is a widget: its type, default, range and help."""

import math
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BaseModel, ConfigDict, Field

NO_FILE = "none"


def _field(description: str, extra: dict[str, Any] | None = None, **bounds: Any) -> Any:
    return Field(description=description, json_schema_extra=extra, **bounds)


class AdapterSettings(BaseModel):
    """Which layers are trained and how, what the run starts from, and how its file is saved."""

    model_config = ConfigDict(frozen=True, extra="forbid")
    # These change the file and not the run, so a finished run is saved again without training.
    SAVING: ClassVar = {"file_dtype", "reduce_to_rank", "for_diffusers", "save_tags"}

    layers: Annotated[
        Literal["attention and MLP", "attention", "everything"],
        _field("The layers to train, unless `include` names some."),
    ] = "attention and MLP"
    blocks: Annotated[str, _field("Only these blocks, counted from 0 through the model, such as 0-9, 20.")] = ""
    include: Annotated[
        str, _field("Train only layers with these names, such as attn.to_k, double_blocks.*.img_mlp.")
    ] = ""
    exclude: Annotated[str, _field("Leave out layers with these names.")] = ""
    ranks: Annotated[str, _field("Other ranks for some layers, such as attn=32, img_mlp=8. The last match counts.")] = (
        ""
    )
    conv_rank: Annotated[
        int, _field("Above 0, the blocks' convolutions are trained too, at this rank (LoCon).", ge=0, le=1024)
    ] = 0
    alpha: Annotated[float, _field("The change is scaled by alpha / rank. 0 is equal to rank.", ge=0, le=4096)] = 0
    rank_stabilised: Annotated[bool, _field("Scale by alpha / √rank instead (rsLoRA).")] = False
    factor: Annotated[int, _field("The most rows and columns of LoKr's small matrix.", ge=1, le=1024)] = 8
    full_matrix: Annotated[bool, _field("Train LoKr's large matrix whole, whatever the rank.")] = False
    block_size: Annotated[int, _field("The most channels that rotate together. 0 is equal to rank.", ge=0, le=1024)] = 0
    constraint: Annotated[
        float, _field("Caps the rotation at this much for each output. 0 is no cap.", {"step": 1e-6}, ge=0, le=1)
    ] = 0
    dropout: Annotated[float, _field("The share of the adapter's outputs that sit out each step.", ge=0, le=0.9)] = 0
    continue_from: Annotated[
        str, _field("Start from this adapter. It decides the algorithm, the layers and the ranks.", {"files": "loras"})
    ] = NO_FILE
    helper: Annotated[
        str, _field("A LoRA that is on in training only, such as Z-Image Turbo's training adapter.", {"files": "loras"})
    ] = NO_FILE
    file_dtype: Annotated[
        Literal["automatic", "fp16", "bf16", "fp32"], _field("Automatic is the dtype that the model computes in.")
    ] = "automatic"
    reduce_to_rank: Annotated[
        int, _field("Shrink the saved LoRA to this rank by SVD. 0 leaves it whole.", ge=0, le=1024)
    ] = 0
    for_diffusers: Annotated[bool, _field("Also save a copy with diffusers' keys, in the run's folder.")] = False
    save_tags: Annotated[bool, _field("List the captions' tags in the file, where anyone can read them.")] = True
    conv_alpha: Annotated[
        float,
        _field("Scales convolutions by conv_alpha / conv_rank. 0 scales them as the other layers.", ge=0, le=4096),
    ] = 0

    def for_layer(self, layer_rank: int, run_rank: int, convolution: bool) -> "AdapterSettings":
        """With the alpha that gives a layer of another rank the run's scale."""
        alpha, rank = self.alpha, run_rank
        if convolution and self.conv_alpha:
            alpha, rank = self.conv_alpha, self.conv_rank or run_rank
        return self.model_copy(update={"alpha": alpha * layer_rank / rank})

    def alpha_at(self, rank: int) -> float:
        """As a file holds it, where the scale is always alpha / rank."""
        return (self.alpha or rank) * (math.sqrt(rank) if self.rank_stabilised else 1)
