"""A step's samples, captions, noise and noise levels: a function of the seed and the step number."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..dataset.data import ROLES, Data, Example, Variant
from ..dataset.order import Order
from ..dataset.pairs import opposites
from .objective import Noised, Objective

_ORDER, _DRAWS, DROPOUT = range(3)  # separate streams of random numbers


def along(item: Noised, example: Example, variant: Variant, sign: int) -> Noised:
    """A slider's lesson: at this strength, predict what the base model does, moved along the direction."""
    assert example.direction
    distance = example.direction[2]
    towards, away = (variant.sample(example.name, end) for end in example.direction[:2])
    return replace(
        item, strength=sign, teachers=((1, item.sample), (sign * distance, towards), (-sign * distance, away))
    )


class Batches:
    """Regularisation examples come in a batch of their own beside each training batch."""

    def __init__(self, data: Data, objective: Objective, batch_size: int, seed: int, own: slice = slice(None)) -> None:
        """`own` picks this rank's slots. A batch shares a bucket, so no rank waits for another."""
        self._own = own
        self._objective, self._seed, self._opposites = objective, seed, opposites(data)
        settings = objective.settings
        self._orders = [
            (ROLES.index(role), weight, Order(examples, batch_size, (seed, _ORDER, ROLES.index(role))))
            for role, weight in zip(ROLES[:2], (1, settings.regularisation_weight), strict=True)
            if weight and (examples := data.with_role(role))
        ]
        if settings.preservation_weight and not any(e.variants[0].class_text for e in data.with_role("train")):
            raise ValueError("`preservation_weight` needs both `trigger` and `class_words` in Load Dataset.")

    def __call__(self, step: int) -> list[Noised]:
        batch: list[Noised] = []
        for role, weight, order in self._orders:
            examples = order.batch(step)
            for slot, example in list(enumerate(examples))[self._own]:
                rng = np.random.default_rng([self._seed, _DRAWS, role, step, slot])
                batch += self._lessons(example, rng, weight / len(examples), (-1) ** (step + slot))
        return batch

    def _lessons(self, example: Example, rng: np.random.Generator, weight: float, sign: int) -> Iterator[Noised]:
        index, text = example.choose(rng)
        variant, name = example.variants[index], example.name
        item = self._objective.noised(variant.sample(name, text), rng, weight)
        if example.role != "train":
            yield item
            return
        if example.direction:
            yield along(item, example, variant, sign)
        elif opposite := self._opposites.get(
            id(example)
        ):  # under one caption and one noise, so only the pictures differ
            yield replace(item, weight=weight / 2)
            yield replace(
                item, weight=weight / 2, strength=-1, sample=opposite.variants[index].sample(opposite.name, text)
            )
        else:
            yield item
        if variant.class_text and (share := self._objective.settings.preservation_weight):
            plain = replace(variant.sample(name, variant.class_text), mask=None)
            yield replace(item, sample=plain, weight=weight * share, teachers=((1, plain),))
