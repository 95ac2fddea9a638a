"""What the user chooses for a run. Each field is a widget: its type, default, range and help."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from ..adapters import ALGORITHMS
from ..adapters.settings import AdapterSettings
from ..dataset.options import advanced
from ..host.sampling import SAMPLERS, SCHEDULERS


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


def _seed(description: str) -> Any:
    return Field(ge=0, le=2**64 - 1, description=description, json_schema_extra={"control_after_generate": "fixed"})


class PreviewSettings(Settings):
    """Pictures or clips to make during training, with the same seed each time. Step 0 is the baseline."""

    prompts: Annotated[str, Field(description="One prompt to a line.", json_schema_extra={"multiline": True})] = ""
    negative: Annotated[str, Field(description="The negative prompt for all of them.")] = ""
    width: Annotated[int, Field(ge=16, le=8192, description="In pixels.")] = 1024
    height: Annotated[int, Field(ge=16, le=8192, description="In pixels.")] = 1024
    frames: Annotated[int, Field(ge=1, le=1024, description="More than 1 makes a clip, with a video model.")] = 1
    seed: Annotated[int, _seed("The noise that every preview starts from.")] = 0
    steps: Annotated[int, Field(ge=1, le=1000, description="Sampling steps, as in KSampler.")] = 20
    cfg: Annotated[float, Field(ge=0, le=100, description="As in KSampler. Flux.1 and turbo models take 1.")] = 4
    sampler: Annotated[str, Field(description="As in KSampler.", json_schema_extra={"enum": SAMPLERS})] = "euler"
    scheduler: Annotated[str, Field(description="As in KSampler.", json_schema_extra={"enum": SCHEDULERS})] = "simple"
    every: Annotated[
        int, Field(ge=0, le=10_000_000, description="Steps between previews. 0 is at each checkpoint.")
    ] = 0

    @property
    def lines(self) -> list[str]:
        return list(dict.fromkeys(line.strip() for line in self.prompts.splitlines() if line.strip()))


class TrainSettings(Settings):
    name: Annotated[
        str, Field(description="Names the run and output/loras/<name>. The same run continues; another gets a number.")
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
    seed: Annotated[int, _seed("Fixes the first weights, the order and the noise.")] = 0
    save_every: Annotated[
        int, Field(ge=0, le=10_000_000, description="Steps between checkpoints. 0 saves only at the end.")
    ] = 250
    keep_checkpoints: Annotated[int, advanced("How many checkpoints stay, besides the best.", ge=1, le=100_000)] = 10
    validation_share: Annotated[
        float,
        advanced("The share of pictures that are scored and not learnt, to find the best checkpoint.", ge=0, le=0.5),
    ] = 0
    adapter: AdapterSettings = AdapterSettings()
    performance: PerformanceSettings = PerformanceSettings()

    def learning(self) -> dict[str, Any]:
        """The settings that a run cannot change and stay the same run."""
        free: Any = dict.fromkeys(["name", "steps", "save_every", "keep_checkpoints", "performance"], True)
        return self.model_dump(mode="json", exclude=free | {"adapter": AdapterSettings.SAVING})
