"""Chooses whether a run takes the loss that preserves a guidance-distilled model's built-in guidance.

Such a model predicts u + cfg * (c - u) in one pass, where c and u are what an undistilled one predicts with the prompt
and without. The plain target is c's, so it trains the guidance away. This loss moves the target from u in the same way.
"""

from dataclasses import dataclass

from ..adapters.settings import NO_FILE
from ..dataset.data import Data
from .families import Family
from .settings import TrainSettings

_NAME = "guidance-preserving loss"


@dataclass(frozen=True)
class DistilledCfg:
    scale: float = 1  # 1 is the plain loss
    summary: str = ""  # for the run's summary line


def choose_distilled_cfg(settings: TrainSettings, family: Family, data: Data) -> DistilledCfg:
    chosen = settings.loss.distilled_cfg
    scale = chosen or family.distilled_cfg
    if scale <= 1:
        return DistilledCfg()
    if not chosen and settings.adapter.helper != NO_FILE:
        return DistilledCfg(summary=f"no {_NAME} (the helper takes its place)")

    # A slider from prompts learns the base model's predictions, which are guided already.
    examples = [example for example in data.examples if not example.direction]
    if data.examples and not examples:
        return DistilledCfg(summary=f"no {_NAME} (a slider from prompts needs none)")

    lacking = [example for example in examples if any(variant.unconditional is None for variant in example.variants)]
    if lacking and chosen:
        raise ValueError(
            f"`distilled_cfg` needs the empty prompt's conditioning, and {lacking[0].name} has none. "
            "Connect it to `negative` in Dataset From Latents."
        )
    if lacking:
        return DistilledCfg(summary=f"no {_NAME} (Dataset From Latents has no `negative`)")
    return DistilledCfg(scale, f"{_NAME} at cfg {scale:g}")
