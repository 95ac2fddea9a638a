"""What the user chooses for a run. Each field is a widget: its type, default, range and help."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from ..adapters import ALGORITHMS


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class PerformanceSettings(Settings):
    """Limits and overrides for the memory plan, which Graft otherwise works out by itself."""

    memory_limit_gb: Annotated[
        float,
        Field(ge=0, le=1024, description="The most memory that training may take on the card. 0 takes what is free."),
    ] = 0
    blocks_to_swap: Annotated[
        int, Field(ge=-1, le=1024, description="Blocks whose weights stay in RAM until each use. -1 lets Graft choose.")
    ] = -1
    recompute: Annotated[
        Literal["automatic", "every block", "no block"],
        Field(description="Which blocks run twice to save memory, also called gradient checkpointing."),
    ] = "automatic"
    weights: Annotated[
        Literal["as loaded", "8-bit"],
        Field(description="8-bit halves a 16-bit model's memory, and rounds its weights by about 1%."),
    ] = "as loaded"


class TrainSettings(Settings):
    name: Annotated[
        str, Field(description="The adapter is saved as output/loras/<name>. A name in use gets a number.")
    ] = "my_lora"
    algorithm: Annotated[
        str,
        Field(
            description="The kind of adapter. LoRA loads in the most programs; LoKr gives the smallest files.",
            json_schema_extra={"enum": list(ALGORITHMS)},
        ),
    ] = "LoRA"
    rank: Annotated[int, Field(ge=1, le=1024, description="How much the adapter can hold.")] = 16
    steps: Annotated[int, Field(ge=1, le=10_000_000, description="How many batches to learn from.")] = 1500
    batch_size: Annotated[int, Field(ge=1, le=1024, description="Samples in each step.")] = 1
    learning_rate: Annotated[
        float,
        Field(
            ge=0,
            le=10,
            description="How far each step moves. 0 picks a rate for the algorithm and the model.",
            json_schema_extra={"step": 1e-7},
        ),
    ] = 0
    seed: Annotated[
        int,
        Field(
            ge=0,
            le=2**64 - 1,
            description="Fixes the first weights, the order and the noise.",
            json_schema_extra={"control_after_generate": "fixed"},
        ),
    ] = 0
    save_every: Annotated[
        int, Field(ge=0, le=10_000_000, description="Steps between checkpoints. 0 saves only at the end.")
    ] = 250
    performance: PerformanceSettings = PerformanceSettings()
