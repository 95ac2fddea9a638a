"""What the user chooses about the adapter. Each field is a widget: its type, default, range and help."""

import math
from collections.abc import Sequence
from typing import ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, Field

NO_FILE = "none"


class AdapterSettings(BaseModel):
    """Which layers are trained and how, what the run starts from, and how its file is saved."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    # These settings change the file and not the run, so a finished run is saved again without training.
    SAVING: ClassVar = {"file_dtype", "reduce_to_rank", "for_diffusers", "save_tags"}

    # Saved workflows hold the widgets' values by position, so a new field goes at the end.
    layers: Literal["attention and MLP", "attention", "everything", "whole blocks"] = Field(
        default="attention and MLP",
        description="The layers to train, unless `include` names some.",
    )
    blocks: str = Field(
        default="",
        description="Only these blocks, counted from 0 through the model, such as 0-9, 20.",
    )
    include: str = Field(
        default="",
        description="Train only layers with these names, such as attn.to_k, double_blocks.*.img_mlp.",
    )
    exclude: str = Field(
        default="",
        description="Leave out layers with these names.",
    )
    ranks: str = Field(
        default="",
        description="Other ranks for some layers, such as attn=32, img_mlp=8. The last match counts.",
    )
    conv_rank: int = Field(
        default=0,
        ge=0,
        le=1024,
        description="Above 0, the blocks' convolutions are trained too, at this rank (LoCon).",
    )
    alpha: float = Field(
        default=0,
        ge=0,
        le=4096,
        description="The change is scaled by alpha / rank. 0 is equal to rank.",
    )
    rank_stabilised: bool = Field(
        default=False,
        description="Scale by alpha / √rank instead (rsLoRA).",
    )
    factor: int = Field(
        default=8,
        ge=0,
        le=1024,
        description="The most rows and columns of LoKr's small matrix. 0 makes its two matrices nearest in size.",
    )
    full_matrix: bool = Field(
        default=False,
        description="Train LoKr's large matrix whole, whatever the rank.",
    )
    block_size: int = Field(
        default=0,
        ge=0,
        le=1024,
        description="The most channels that rotate together. 0 is equal to rank.",
    )
    constraint: float = Field(
        default=0,
        ge=0,
        le=1,
        description="Caps the rotation at this much for each output. 0 is no cap.",
        json_schema_extra={"step": 1e-6},
    )
    dropout: float = Field(
        default=0,
        ge=0,
        le=0.9,
        description="The share of the adapter's outputs that sit out each step.",
    )
    continue_from: str = Field(
        default=NO_FILE,
        description="Start from this adapter. It decides the algorithm, the layers and the ranks.",
        json_schema_extra={"files": "loras"},
    )
    helper: str = Field(
        default=NO_FILE,
        description="A LoRA that is on in training only, such as Z-Image Turbo's training adapter.",
        json_schema_extra={"files": "loras"},
    )
    file_dtype: Literal["automatic", "fp16", "bf16", "fp32"] = Field(
        default="automatic",
        description="Automatic is the dtype that the model computes in.",
    )
    reduce_to_rank: int = Field(
        default=0,
        ge=0,
        le=1024,
        description="Shrink the saved LoRA to this rank by SVD. 0 leaves it whole.",
    )
    for_diffusers: bool = Field(
        default=False,
        description="Also save a copy with diffusers' keys, in the run's folder.",
    )
    save_tags: bool = Field(
        default=False,
        description="List the short tags that several captions have in the file, where anyone can read them.",
    )
    conv_alpha: float = Field(
        default=0,
        ge=0,
        le=4096,
        description="Scales convolutions by conv_alpha / conv_rank. 0 scales them as the other layers.",
    )
    conv_1x1_as_linear: bool = Field(
        default=False,
        description="1x1 convolutions get rank and alpha, as in kohya, and not conv_rank and conv_alpha.",
    )
    split_qkv: bool = Field(
        default=False,
        description="The q, k and v of a fused layer each get an adapter of their own, as in diffusers.",
    )
    train_norms: bool = Field(
        default=False,
        description="Also train the layer norms and group norms beside the chosen layers.",
    )
    lycoris_init: bool = Field(
        default=False,
        description="Start with LyCORIS's shapes and values, for a learning rate from one of its recipes.",
    )
    decompose_both: bool = Field(
        default=False,
        description="LoKr's small matrix has low rank too, where the rank is below half its size.",
    )
    tucker: bool = Field(
        default=False,
        description="Train each convolution's kernel as a small core between two matrices.",
    )
    rank_dropout: float = Field(
        default=0,
        ge=0,
        le=0.9,
        description="The share of a LoRA's ranks that sit out each step. For LoHa and LoKr, of the outputs.",
    )
    module_dropout: float = Field(
        default=0,
        ge=0,
        le=0.9,
        description="The share of the layers whose whole adapter sits out each step.",
    )

    def counts_as_convolution(self, shape: Sequence[int]) -> bool:
        """Whether a layer with this weight has `conv_rank` and `conv_alpha`."""
        kernel = shape[2:]
        return math.prod(kernel) > 1 if self.conv_1x1_as_linear else bool(kernel)

    def for_layer(self, layer_rank: int, run_rank: int, convolution: bool) -> Self:
        """A copy with the alpha that gives a layer of another rank the run's alpha / rank."""
        if convolution and self.conv_alpha:
            alpha = self.conv_alpha * layer_rank / (self.conv_rank or run_rank)
        else:
            alpha = self.alpha * layer_rank / run_rank
        return self.model_copy(update={"alpha": alpha})

    def alpha_at(self, rank: int) -> float:
        """The alpha to store for a layer. Loaders always scale by alpha / rank, so rsLoRA's √rank is folded in."""
        alpha = self.alpha or rank
        return alpha * math.sqrt(rank) if self.rank_stabilised else alpha
