"""A loss that can be compared from step to step: the same samples, noise and sigmas each time."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from operator import itemgetter

import numpy as np
import torch

from ..dataset.data import Data, Example
from ..dataset.pairs import opposites
from .batches import with_slider_target, with_unconditional
from .model import TrainableModel

# A small set is scored at several sigmas for each sample, within so many passes in all.
_MOST_SIGMAS = 4
_MOST_PASSES = 64


def picture_of(example: Example) -> str:
    """A digest of what it shows, whatever its file's name, its size or its caption."""
    return example.cut.media.digest if example.cut else example.source or example.variants[0].visual.key


def choose_held_out(data: Data, share: float) -> set[str]:
    """The names of a share of the training pictures, each with its near-duplicates. Their content alone decides."""
    if not share:
        return set()
    shuffled = sorted(data.with_role("train"), key=picture_of)
    return choose_groups({example.name: example.twin_of or example.name for example in shuffled}, share)


def hold_out(data: Data, names: Set[str]) -> Data:
    """Turns these training pictures into validation, each with all its sizes and clips."""
    if not names:
        return data
    # In a slider, the opposite of a held-out picture has no partner left to train with.
    partners = opposites(data)
    held_out = {id(example) for example in data.with_role("train") if example.name in names}
    dropped = {id(partners[key]) for key in held_out if partners}
    kept = (example for example in data.examples if id(example) not in dropped)
    examples = (replace(example, role="validation") if id(example) in held_out else example for example in kept)
    return replace(data, examples=tuple(examples))


def has_split_twins(data: Data) -> bool:
    """Whether a validation picture has a near-duplicate that is trained on."""
    trained = {example.twin_of for example in data.with_role("train") if example.twin_of}
    return any(example.twin_of in trained for example in data.with_role("validation"))


def choose_groups(group_of: Mapping[str, str], share: float) -> set[str]:
    """The names to hold out: the first whole groups, as near to the share as they allow."""
    if len(group_of) < 2:
        raise ValueError("`validation_share` needs at least two training pictures. Set it to 0.")
    count = min(max(1, round(share * len(group_of))), len(group_of) - 1)

    groups = defaultdict(list)
    for name, group in group_of.items():
        groups[group].append(name)
    if len(groups) < 2:
        return set()  # any picture that was held out would still be trained on, through its twins

    held_out: set[str] = set()
    for names in groups.values():
        if len(held_out) + len(names) <= count:
            held_out.update(names)
    smallest = min(groups.values(), key=len)
    return held_out or set(smallest)


def validation_loss(model: TrainableModel, data: Data) -> float | None:
    """None if it is not finite."""
    return finite_or_none(fixed_loss(model, data.with_role("validation")))


@torch.no_grad()
def fixed_loss(
    model: TrainableModel, examples: Sequence[Example], most_passes: int = _MOST_PASSES, share: slice = slice(None)
) -> float:
    """Infinite if it is not finite. A `share` of the passes gives its part of the loss."""
    sigma_count = min(_MOST_SIGMAS, max(1, most_passes // len(examples)))
    passes = list(itertools.product(range(len(examples)), range(sigma_count)))
    total = torch.zeros((), device=model.context.device)
    for index, strata in itertools.groupby(passes[share], key=itemgetter(0)):
        example = examples[index]
        variant = example.variants[0]
        sample = variant.sample(example.name, variant.texts[0])
        for _, stratum in strata:
            quantile = (stratum + (index + 0.5) / len(examples)) / sigma_count  # evenly spaced over all passes
            item = model.objective.noised(sample, np.random.default_rng([index, stratum]), 1, quantile)
            if example.direction:
                item = with_slider_target(item, example, variant, strength=1)
                total += model.objective.loss([item], model.teacher_outputs([item]))
            else:
                item = with_unconditional(item, variant, model.objective)
                total += model.objective.loss([item], unconditional_outputs=model.unconditional_outputs([item]))
    loss = total.item() / len(passes)
    return loss if math.isfinite(loss) else math.inf


def finite_or_none(loss: float) -> float | None:
    """As JSON can hold it."""
    return loss if math.isfinite(loss) else None


@contextmanager
def model_alone(model: TrainableModel) -> Iterator[None]:
    """Meanwhile no adapter runs."""
    with ExitStack() as stack:
        for network in model.networks:
            stack.enter_context(network.adapters.at_strength(0))
        yield
