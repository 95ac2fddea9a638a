"""A loss that can be compared from step to step: the same samples, noise and sigmas each time."""

import math
from dataclasses import replace

import numpy as np
import torch

from ..dataset.data import Data
from ..dataset.pairs import opposites
from ..storage import digest
from .batches import with_slider_target
from .model import TrainableModel

# A small set is scored at several sigmas for each sample, within so many passes in all.
_MOST_SIGMAS = 4
_MOST_PASSES = 64


def hold_out(data: Data, share: float) -> Data:
    """Turns a share of the training pictures into validation, each with all its sizes and clips."""
    if not share:
        return data
    training = data.with_role("train")
    names = sorted({example.name for example in training}, key=digest)  # shuffled, but the same way every time
    if len(names) < 2:
        raise ValueError("`validation_share` needs at least two training pictures. Set it to 0.")
    count = min(max(1, round(share * len(names))), len(names) - 1)
    held_out = set(names[:count])

    # In a slider, the opposite of a held-out picture has no partner left to train with.
    partners = opposites(data)
    dropped = {id(partners[id(example)]) for example in training if partners and example.name in held_out}
    examples = [
        replace(example, role="validation") if example.role == "train" and example.name in held_out else example
        for example in data.examples
        if id(example) not in dropped
    ]
    return replace(data, examples=tuple(examples))


@torch.no_grad()
def validation_loss(model: TrainableModel, data: Data) -> float | None:
    """None if it is not finite."""
    examples = data.with_role("validation")
    sigma_count = min(_MOST_SIGMAS, max(1, _MOST_PASSES // len(examples)))
    total = torch.zeros((), device=model.context.device)
    for index, example in enumerate(examples):
        variant = example.variants[0]
        sample = variant.sample(example.name, variant.texts[0])
        for stratum in range(sigma_count):
            quantile = (stratum + (index + 0.5) / len(examples)) / sigma_count  # evenly spaced over all passes
            item = model.objective.noised(sample, np.random.default_rng([index, stratum]), 1, quantile)
            if example.direction:
                item = with_slider_target(item, example, variant, strength=1)
                total += model.objective.loss([item], model.teacher_outputs([item]))
            else:
                total += model.objective.loss([item])
    loss = total.item() / (sigma_count * len(examples))
    return loss if math.isfinite(loss) else None
