"""A loss that can be compared from step to step: the same samples, noise and noise levels each time."""

import math
from dataclasses import replace

import numpy as np
import torch

from ..dataset.data import Data
from ..dataset.pairs import opposites
from ..storage import digest
from .batches import along
from .context import TrainingContext

_PASSES = 64  # for a small set, at most: each sample is scored at up to four noise levels


def hold_out(data: Data, share: float) -> Data:
    """Turn a share of the training pictures into validation, each with all its sizes and clips."""
    if not share:
        return data
    names = sorted({example.name for example in data.with_role("train")}, key=digest)
    if len(names) < 2:
        raise ValueError("`validation_share` needs at least two training pictures. Set it to 0.")
    held = set(names[: min(max(1, round(share * len(names))), len(names) - 1)])
    examples = (replace(e, role="validation") if e.role == "train" and e.name in held else e for e in data.examples)
    partners = opposites(data)
    unpaired = {id(partners[id(e)]) for e in data.with_role("train") if partners and e.name in held}
    return replace(data, examples=tuple(example for example in examples if id(example) not in unpaired))


@torch.no_grad()
def validation_loss(context: TrainingContext, data: Data) -> float | None:
    examples = data.with_role("validation")
    levels = min(4, max(1, _PASSES // len(examples)))
    total = torch.zeros((), device=context.device)
    for index, example in enumerate(examples):
        variant = example.variants[0]
        sample = variant.sample(example.name, variant.texts[0])
        for level in range(levels):
            quantile = (level + (index + 0.5) / len(examples)) / levels
            item = context.objective.noised(sample, np.random.default_rng([index, level]), 1, quantile)
            item = along(item, example, variant, 1) if example.direction else item
            with context.adapters.at(0 if item.teachers else 1):
                taught = context.objective.taught(item) if item.teachers else None
            total += context.objective.loss([item], [taught])
    loss = total.item() / (levels * len(examples))
    return loss if math.isfinite(loss) else None
