"""What the user chooses for a run. Each field is a widget: its type, default, range and help."""

from collections.abc import Mapping
from typing import Annotated, Literal, Self

from pydantic import Field

from ..adapters import ALGORITHMS
from ..adapters.settings import AdapterSettings
from ..dataset.options import advanced
from .fields import Settings, rate_field, seed_field
from .optimizers.settings import OptimizerSettings


class PerformanceSettings(Settings):
    """Limits and overrides for memory and speed, which Graft otherwise works out by itself."""

    memory_limit_gb: Annotated[
        float,
        Field(ge=0, le=1024, description="The most memory that training may take on the GPU. 0 takes what is free."),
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
        Literal["automatic", "exact", "8-bit"],
        Field(
            description="Automatic multiplies in 8 bits where that is faster and keeps the gradient close to exact. "
            "8-bit skips the second test."
        ),
    ] = "automatic"
    compile: Annotated[
        Literal["automatic", "never", "always"],
        Field(description="Automatic compiles the blocks if a compiler is present and the run is long enough."),
    ] = "automatic"


class LossSettings(Settings):
    """The noise levels that are trained, how errors count, and what is preserved."""

    distribution: Annotated[
        Literal["automatic", "logit-normal", "even", "weighted"],
        Field(description="Of the noise levels. Automatic suits the model. Weighted is close to ai-toolkit's."),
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
    distilled_cfg: Annotated[
        float,
        Field(
            ge=0,
            le=100,
            description="Keeps the guidance that is built into a model which samples at cfg 1, with one more forward "
            "pass. 3 to 4 is usual, 1 is off, and 0 suits the model.",
        ),
    ] = 0
    adaptive_noise_scale: Annotated[
        float,
        Field(
            ge=-1,
            le=1,
            description="Adds this much of each channel's mean to `noise_offset`. A tenth of the offset is usual.",
            json_schema_extra={"step": 1e-5},
        ),
    ] = 0
    multires_noise_iterations: Annotated[
        int, Field(ge=0, le=64, description="Above 0, adds noise at this many scales (pyramid noise). 6 is usual.")
    ] = 0
    multires_noise_discount: Annotated[
        float, Field(ge=0, le=1, description="How strong each scale of noise is, against the finer one before it.")
    ] = 0.3
    debiased_estimation: Annotated[
        bool, Field(description="Counts noisy levels more and clean ones less, by 1 / √SNR.")
    ] = False
    squeeze_levels: Annotated[
        bool,
        advanced("Squeeze the distribution between `lowest` and `highest`, as musubi does. Off cuts it there."),
    ] = False
    bypass_guidance: Annotated[
        bool, advanced("Train with the model's guidance input left out, as Flex.1 asks. Previews still use it.")
    ] = False


class TextSettings(Settings):
    """Also train an adapter on the text encoder, or a new token for the trigger word."""

    encoders: Annotated[
        Literal["automatic", "all"], Field(description="Automatic trains only the CLIP encoders, if the model has any.")
    ] = "automatic"
    adapter: Annotated[bool, Field(description="Train an adapter on the text encoder.")] = True
    rank: Annotated[int, Field(ge=0, le=1024, description="That adapter's rank. 0 is the model's.")] = 0
    adapter_learning_rate: Annotated[float, rate_field("That adapter's own rate. 0 picks one.")] = 0
    adapter_until: Annotated[float, Field(ge=0.01, le=1, description="The share of the run for which it trains.")] = 1
    token: Annotated[bool, Field(description="Train an embedding that stands for the trigger word.")] = False
    token_start: Annotated[str, Field(description="Words that it starts from, such as man. Empty is the trigger.")] = ""
    token_learning_rate: Annotated[float, rate_field("Its rate, as a share of its values' size. 0 picks one.")] = 0
    token_until: Annotated[float, Field(ge=0.01, le=1, description="The share of the run for which it trains.")] = 1


class SearchSettings(Settings):
    """Finds the learning rate within the run's own steps, compares other settings, and stops at the best weights."""

    ranks: Annotated[str, Field(description="Ranks to compare, such as 4, 16, 64. Empty keeps Train LoRA's.")] = ""
    algorithms: Annotated[
        str, Field(description="Algorithms to compare, such as LoRA, LoKr. Empty keeps Train LoRA's.")
    ] = ""
    others: Annotated[
        str,
        Field(
            description="Adapter or optimiser settings to compare, one on a line, such as: lora_plus = 1, 4",
            json_schema_extra={"multiline": True},
        ),
    ] = ""
    budget: Annotated[
        float,
        Field(
            ge=0.05,
            le=0.9,
            description="The most that the trials may take of `steps`. Finding only the rate takes under half of that.",
        ),
    ] = 0.3
    stop_early: Annotated[
        bool,
        Field(description="End when the held-out loss no longer improves, and save the best weights, not the last."),
    ] = True

    @property
    def has_lists(self) -> bool:
        return bool((self.ranks + self.algorithms + self.others).strip())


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
        float, rate_field("How far each step moves. 0 picks a rate for the algorithm and the model.")
    ] = 0
    seed: Annotated[int, seed_field("Fixes the first weights, the order and the noise.")] = 0
    save_every: Annotated[
        int, Field(ge=0, le=10_000_000, description="Steps between checkpoints. 0 saves only at the end.")
    ] = 250
    keep_checkpoints: Annotated[int, advanced("How many checkpoints stay, besides the best.", ge=1, le=100_000)] = 10
    validation_share: Annotated[
        float,
        advanced("The share of pictures that are scored and not learnt, to find the best checkpoint.", ge=0, le=0.5),
    ] = 0
    branch_from: Annotated[
        str, advanced("Go on from a run's checkpoint, such as my_lora:1200, as a new run. Empty starts at step 0.")
    ] = ""
    save_every_epochs: Annotated[
        int, advanced("Above 0, epochs between checkpoints, in place of `save_every`.", ge=0, le=1_000_000)
    ] = 0
    adapter: AdapterSettings = AdapterSettings()
    optimizer: OptimizerSettings = OptimizerSettings()
    loss: LossSettings = LossSettings()
    performance: PerformanceSettings = PerformanceSettings()
    search: SearchSettings | None = None

    def overridden(self, overrides: Mapping[str, object]) -> Self:
        """A copy with these values, by keys such as `rank` or `optimizer.ema`. Raises ValidationError."""
        values = self.model_dump()
        for key, value in overrides.items():
            group, _, name = key.rpartition(".")
            (values[group] if group else values)[name] = value
        return self.model_validate(values) if overrides else self

    @property
    def samples_per_step(self) -> int:
        """On each rank."""
        return self.batch_size * self.optimizer.accumulation
