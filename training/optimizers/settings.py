"""What the user chooses about the optimiser. Each field is a widget: its type, default, range and help."""

from typing import Annotated, Literal

from pydantic import Field

from ...dataset.options import advanced
from ..fields import Settings
from .base import OPTIMIZERS


class OptimizerSettings(Settings):
    """The optimiser, the learning rate's schedule, and averaging."""

    optimizer: Annotated[
        str,
        Field(
            description="With Train LoRA's `learning_rate` at 0, each gets a rate that suits it.",
            json_schema_extra=lambda schema: schema.update(enum=list(OPTIMIZERS)),  # once all have registered
        ),
    ] = "AdamW"
    schedule: Annotated[
        Literal["constant", "linear", "cosine", "cosine with restarts", "polynomial", "cosine annealing"],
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
    arguments: Annotated[
        str,
        Field(
            description="For the optimiser's library, as in kohya's optimizer_args: d_coef=2 betas=0.9,0.99. "
            "They take the place of `weight_decay` and `momentum`."
        ),
    ] = ""
    max_weight_norm: Annotated[
        float,
        Field(
            ge=0,
            le=1000,
            description="Scales down any layer's change whose norm is above this, as kohya's scale_weight_norms. "
            "0 is no limit.",
        ),
    ] = 0
    power: Annotated[
        float, Field(ge=0.01, le=100, description="Of the polynomial. 1 is linear, and more falls sooner.")
    ] = 1
    annealing_steps: Annotated[
        int,
        Field(ge=1, le=10_000_000, description="The rate falls for this many steps, and rises for as many (T_max)."),
    ] = 1000
    min_lr_ratio: Annotated[
        float,
        Field(
            ge=0,
            le=1,
            description="The share of the learning rate that the schedule falls to.",
            json_schema_extra={"step": 1e-7},
        ),
    ] = 0
    joint_estimate: Annotated[
        bool, Field(description="Estimate one rate for the model's adapter and the text encoder's, as kohya does.")
    ] = False
    ema_warmup: Annotated[
        bool, advanced("The average is short at first, so it soon forgets the untrained start. ai-toolkit's is not.")
    ] = True
    warmup_share: Annotated[
        float, advanced("Above 0, the warm-up takes this share of the run, in place of `warmup_steps`.", ge=0, le=1)
    ] = 0
