"""A step's samples, captions, noise and sigmas: a function of the seed and the step number."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ..dataset.data import Data, EncodedPrompt, Example, Role, Variant
from ..dataset.order import Order
from ..dataset.pairs import opposites
from .objective import NoisedSample, Objective, Teacher

# These numbers go into seeds, to keep streams of random numbers apart. A run that continues needs them unchanged.
_ORDER_STREAM = 0
_SAMPLE_STREAM = 1
DROPOUT_STREAM = 2
_ROLE_STREAMS: dict[Role, int] = {"train": 0, "regularisation": 1}


@dataclass(frozen=True)
class _Source:
    """The examples of one role."""

    stream: int
    weight: float
    order: Order


class Batches:
    """Regularisation examples come in a batch of their own beside each training batch."""

    def __init__(
        self, data: Data, objective: Objective, batch_size: int, seed: int, rank: int = 0, world_size: int = 1
    ) -> None:
        """`batch_size` is over all ranks. A batch shares a bucket, so no rank waits for another."""
        settings = objective.settings
        self._objective = objective
        self._seed = seed
        self._own_slots = slice(rank, None, world_size)
        self._opposites = opposites(data)
        self._sources = []
        for role, stream in _ROLE_STREAMS.items():
            weight = 1 if role == "train" else settings.regularisation_weight
            examples = data.with_role(role)
            if weight and examples:
                self._sources.append(
                    _Source(stream, weight, Order(examples, batch_size, (seed, _ORDER_STREAM, stream)))
                )

    def __call__(self, step: int) -> list[NoisedSample]:
        """This rank's part of the batch. `step` counts from 0."""
        batch: list[NoisedSample] = []
        for source in self._sources:
            examples = source.order.batch(step)
            weight = source.weight / len(examples)
            for slot in range(len(examples))[self._own_slots]:
                rng = np.random.default_rng([self._seed, _SAMPLE_STREAM, source.stream, step, slot])
                slider_strength = (-1) ** (step + slot)
                batch += self._items(examples[slot], rng, weight, slider_strength)
        return batch

    def _items(
        self, example: Example, rng: np.random.Generator, weight: float, slider_strength: int
    ) -> Iterator[NoisedSample]:
        """All that one example adds to the batch. They share one noise and one sigma."""
        variant_index, text = example.choose(rng)
        variant = example.variants[variant_index]
        item = self._objective.noised(variant.sample(example.name, text), rng, weight)
        if example.role != "train":
            yield with_unconditional(item, variant, self._objective)
            return

        opposite = self._opposites.get(id(example))
        if example.direction:
            yield with_slider_target(item, example, variant, slider_strength)
        elif opposite:
            yield from self._slider_pair(item, variant, opposite.variants[variant_index], opposite.name, text)
        else:
            yield with_unconditional(item, variant, self._objective)

        preservation_weight = self._objective.settings.preservation_weight
        if preservation_weight and variant.class_text:
            # With the class words in place of the trigger, the prediction should stay the base model's.
            sample = replace(variant.sample(example.name, variant.class_text), mask=None)
            yield replace(item, sample=sample, weight=weight * preservation_weight, teachers=(Teacher(1, sample),))

    def _slider_pair(
        self, item: NoisedSample, variant: Variant, opposite: Variant, opposite_name: str, text: EncodedPrompt
    ) -> Iterator[NoisedSample]:
        """A picture at strength 1 and its opposite at -1, under one caption, so that only the pictures differ."""
        half = replace(item, weight=item.weight / 2)
        other_half = replace(half, sample=opposite.sample(opposite_name, text), strength=-1)
        yield with_unconditional(half, variant, self._objective)
        yield with_unconditional(other_half, opposite, self._objective)


def with_unconditional(item: NoisedSample, variant: Variant, objective: Objective) -> NoisedSample:
    """With what the guidance-preserving loss needs, if that is on."""
    if objective.distilled_cfg == 1 or variant.unconditional is None:
        return item
    # The name tells its pass from the sample's own where prompts are unknown, as for latents from other nodes.
    name = f"{item.sample.name} without its caption"
    return replace(item, unconditional=variant.sample(name, variant.unconditional))


def with_slider_target(item: NoisedSample, example: Example, variant: Variant, strength: int) -> NoisedSample:
    """At this strength, the target is the base model's prediction, moved along the example's direction."""
    assert example.direction
    towards, away, distance = example.direction
    teachers = (
        Teacher(1, item.sample),
        Teacher(strength * distance, variant.sample(example.name, towards)),
        Teacher(-strength * distance, variant.sample(example.name, away)),
    )
    return replace(item, strength=strength, teachers=teachers)
