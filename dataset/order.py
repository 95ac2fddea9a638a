"""Which examples make up each step's batch: a function of the seed and the step number alone."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from .data import Example


class Order:
    """Every epoch shows each example exactly its repeats. Batches share a bucket as far as possible."""

    def __init__(self, examples: Sequence[Example], batch_size: int, seed: Sequence[int]) -> None:
        self._examples, self._batch_size, self._seed = examples, batch_size, seed
        self._showings = np.repeat(np.arange(len(examples)), [example.repeats for example in examples])
        self.steps_per_epoch = -(-len(self._showings) // batch_size)
        self._latest: tuple[int, list[list[int]]] = (-1, [])

    def batch(self, step: int) -> list[Example]:
        epoch, position = divmod(step, self.steps_per_epoch)
        if self._latest[0] != epoch:
            self._latest = epoch, self._shuffle(epoch)
        return [self._examples[index] for index in self._latest[1][position]]

    def _shuffle(self, epoch: int) -> list[list[int]]:
        rng, size = np.random.default_rng([*self._seed, epoch]), self._batch_size
        buckets = defaultdict(list)
        for index in rng.permutation(self._showings).tolist():
            buckets[self._examples[index].bucket].append(index)
        # What each bucket has left over goes into mixed batches, which run as several micro-batches.
        whole = [index for bucket in buckets.values() for index in bucket[len(bucket) % size :]]
        rest = [index for bucket in buckets.values() for index in bucket[: len(bucket) % size]]
        line = whole + rest
        return [line[start : start + size] for start in rng.permutation(range(0, len(line), size))]
