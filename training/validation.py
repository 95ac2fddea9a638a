"""A loss that can be compared from step to step: the same samples, noise and noise levels each time."""

import math
from dataclasses import replace

import numpy as np
import torch

from ..dataset.data import Data
from ..dataset.storage import digest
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
    return replace(data, examples=tuple(examples))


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
            total += context.objective.loss([item])
    loss = total.item() / (levels * len(examples))
    return loss if math.isfinite(loss) else None
