"""Which examples make up each step's batch: a function of the seed and the step number alone."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from .data import Example

type _Batch = list[int]  # indices of examples


class Order:
    """Shuffles the examples into batches, anew for each epoch.

    An epoch shows each example exactly `repeats` times. A batch comes from one bucket wherever that is possible.
    """

    def __init__(self, examples: Sequence[Example], batch_size: int, seed: Sequence[int]) -> None:
        self._examples = examples
        self._batch_size = batch_size
        self._seed = seed
        repeats = [example.repeats for example in examples]
        self._indices = np.repeat(np.arange(len(examples)), repeats)  # [samples in an epoch]
        self.steps_per_epoch = math.ceil(len(self._indices) / batch_size)
        self._latest_epoch: dict[int, list[_Batch]] = {}  # at most one, so that each is shuffled only once

    def batch(self, step: int) -> list[Example]:
        epoch, position = divmod(step, self.steps_per_epoch)
        batches = self._latest_epoch.get(epoch)
        if batches is None:
            batches = self._shuffle(epoch)
            self._latest_epoch = {epoch: batches}
        return [self._examples[index] for index in batches[position]]

    def _shuffle(self, epoch: int) -> list[_Batch]:
        rng = np.random.default_rng([*self._seed, epoch])
        buckets = defaultdict(list)
        for index in rng.permutation(self._indices).tolist():
            buckets[self._examples[index].bucket].append(index)

        # What a bucket has left over goes into mixed batches, which run as several micro-batches.
        in_full_batches = []
        left_over = []
        for indices in buckets.values():
            remainder = len(indices) % self._batch_size
            left_over += indices[:remainder]
            in_full_batches += indices[remainder:]

        sequence = in_full_batches + left_over
        starts = rng.permutation(range(0, len(sequence), self._batch_size))
        return [sequence[start : start + self._batch_size] for start in starts]
