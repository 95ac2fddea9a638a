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
    """Limits and overrides for memory and speed, which Graft otherwise works out by itself."""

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
    matmul: Annotated[
        Literal["exact", "8-bit"],
        Field(
            description="8-bit is faster on many cards, and changes gradients by about 2%. It is used where it gains."
        ),
    ] = "exact"
    compile: Annotated[
        Literal["automatic", "never", "always", "always, with CUDA graphs"],
        Field(description="Automatic compiles the blocks if a compiler is present and the run is long enough."),
    ] = "automatic"


class OptimizerSettings(Settings):
    """The optimiser, the learning rate's schedule, and averaging."""

    optimizer: Annotated[
        Literal["AdamW", "AdamW8bit", "Adafactor", "Prodigy", "Muon", "schedule-free AdamW", "SGD"],
        Field(description="With Train LoRA's `learning_rate` at 0, each gets a rate that suits it."),
    ] = "AdamW"
    schedule: Annotated[
        Literal["constant", "linear", "cosine", "cosine with restarts"],
        Field(description="How the learning rate falls after the warm-up."),
    ] = "constant"
    warmup_steps: Annotated[
        int, Field(ge=0, le=10_000_000, description="Steps over which the rate rises at first.")
    ] = 0
    cycles: Annotated[int, Field(ge=1, le=1000, description="How many times the cosine falls, with restarts.")] = 3
    epochs: Annotated[
        int, Field(ge=0, le=1_000_000, description="Above 0, passes over the data, in place of Train LoRA's `steps`.")
    ] = 0
    accumulation: Annotated[int, Field(ge=1, le=1024, description="Batches whose gradients make up one step.")] = 1
    clip_norm: Annotated[float, Field(ge=0, le=1000, description="The gradient's largest norm. 0 is no limit.")] = 1
    weight_decay: Annotated[
        float, Field(ge=0, le=10, description="Pulls trained values to zero.", json_schema_extra={"step": 1e-4})
    ] = 0.01
    lora_plus: Annotated[
        float, Field(ge=1, le=128, description="LoRA+: the matrices that start at zero learn this many times faster.")
    ] = 1
    ema: Annotated[
        float,
        Field(
            ge=0,
            le=0.9999,
            description="The saved weights are a running average with this decay. 0 saves the latest. "
            "Schedule-free AdamW keeps an average of its own instead.",
            json_schema_extra={"step": 1e-4},
        ),
    ] = 0.99
    momentum: Annotated[
        float,
        Field(ge=0, le=0.999, description="AdamW's first beta. Other trainers use 0.9, which learns later with `ema`."),
    ] = 0.5


class LossSettings(Settings):
    """The noise levels that are trained, how errors count, and what is preserved."""

    distribution: Annotated[
        Literal["automatic", "logit-normal", "even"],
        Field(description="Of the noise levels. Automatic suits the model."),
    ] = "automatic"
    shift: Annotated[float, Field(ge=0, le=100, description="Above 1 favours noisy levels. 0 suits the model.")] = 0
    spread: Annotated[float, Field(ge=0, le=10, description="The logit-normal's width. 0 suits the model.")] = 0
    lowest: Annotated[
        float,
        Field(ge=0, le=1, description="The cleanest level trained: 0 is no noise.", json_schema_extra={"step": 1e-3}),
    ] = 0
    highest: Annotated[
        float,
        Field(ge=0, le=1, description="The noisiest level trained: 1 is all noise.", json_schema_extra={"step": 1e-3}),
    ] = 1
    expert: Annotated[
        Literal["no", "high noise", "low noise"],
        Field(description="For Wan 2.2: train only this expert's noise levels."),
    ] = "no"
    loss: Annotated[Literal["MSE", "L1", "Huber"], Field(description="L1 and Huber care less about outliers.")] = "MSE"
    huber_delta: Annotated[float, Field(ge=0.01, le=10, description="The error at which Huber turns linear.")] = 0.5
    min_snr_gamma: Annotated[
        float, Field(ge=0, le=100, description="Above 0, counts clean levels less. 5 is usual for SD1.5 and SDXL.")
    ] = 0
    noise_offset: Annotated[
        float, Field(ge=0, le=1, description="Adds noise to overall brightness.", json_schema_extra={"step": 1e-4})
    ] = 0
    outside_mask: Annotated[
        float, Field(ge=0, le=1, description="How much is learnt outside a mask. 1 ignores masks.")
    ] = 0
    guidance: Annotated[
        float, Field(ge=-1, le=100, description="For models with a guidance input, such as Flux. -1 suits the model.")
    ] = -1
    regularisation_weight: Annotated[
        float, Field(ge=0, le=100, description="How much regularisation pictures count, against 1 for training ones.")
    ] = 1
    preservation_weight: Annotated[
        float,
        Field(
            ge=0, le=100, description="Holds captions with the class words in place of the trigger to the base model."
        ),
    ] = 0
    preserve_outside_mask: Annotated[
        float, Field(ge=0, le=100, description="Holds whatever is outside a mask to the base model.")
    ] = 0


def _rate(description: str) -> Any:
    return Field(ge=0, le=10, description=description, json_schema_extra={"step": 1e-7})


class TextSettings(Settings):
    """Also train an adapter on the text encoder, or a new token for the trigger word."""

    encoders: Annotated[
        Literal["automatic", "all"], Field(description="Automatic trains only the CLIP encoders, if the model has any.")
    ] = "automatic"
    adapter: Annotated[bool, Field(description="Train an adapter on the text encoder.")] = True
    rank: Annotated[int, Field(ge=0, le=1024, description="That adapter's rank. 0 is the model's.")] = 0
    adapter_learning_rate: Annotated[float, _rate("That adapter's own rate. 0 picks one.")] = 0
    adapter_until: Annotated[float, Field(ge=0.01, le=1, description="The share of the run for which it trains.")] = 1
    token: Annotated[bool, Field(description="Train an embedding that stands for the trigger word.")] = False
    token_start: Annotated[str, Field(description="Words that it starts from, such as man. Empty is the trigger.")] = ""
    token_learning_rate: Annotated[float, _rate("Its rate, as a share of its values' size. 0 picks one.")] = 0
    token_until: Annotated[float, Field(ge=0.01, le=1, description="The share of the run for which it trains.")] = 1


def _seed(description: str) -> Any:
    return Field(ge=0, le=2**64 - 1, description=description, json_schema_extra={"control_after_generate": "fixed"})


class PreviewSettings(Settings):
    """Pictures or clips to make during training, with the same seed each time. Step 0 is the baseline."""

    prompts: Annotated[str, Field(description="One prompt to a line.", json_schema_extra={"multiline": True})] = ""
    negative: Annotated[str, Field(description="The negative prompt for all of them.")] = ""
    width: Annotated[int, Field(ge=16, le=8192, description="In pixels.")] = 1024
    height: Annotated[int, Field(ge=16, le=8192, description="In pixels.")] = 1024
    frames: Annotated[int, Field(ge=1, le=1024, description="More than 1 makes a clip, with a video model.")] = 1
    seed: Annotated[int, _seed("The noise that the pictures start from.")] = 0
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
        float, _rate("How far each step moves. 0 picks a rate for the algorithm and the model.")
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
    optimizer: OptimizerSettings = OptimizerSettings()
    loss: LossSettings = LossSettings()
    performance: PerformanceSettings = PerformanceSettings()

    @property
    def samples_a_step(self) -> int:
        return self.batch_size * self.optimizer.accumulation

    def learning(self) -> dict[str, Any]:
        """The settings that a run cannot change and stay the same run."""
        free: Any = dict.fromkeys(["name", "steps", "save_every", "keep_checkpoints", "performance"], True)
        return self.model_dump(mode="json", exclude=free | {"adapter": AdapterSettings.SAVING, "optimizer": {"epochs"}})
