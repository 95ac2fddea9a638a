"""A step's samples, captions, noise and noise levels: a function of the seed and the step number."""

import numpy as np

from ..dataset.data import ROLES, Data
from ..dataset.order import Order
from .objective import Noised, Objective

_ORDER, _DRAWS, DROPOUT = range(3)  # separate streams of random numbers


class Batches:
    """Regularisation examples come in a batch of their own beside each training batch, at equal weight."""

    def __init__(self, data: Data, objective: Objective, batch_size: int, seed: int) -> None:
        self._objective, self._seed = objective, seed
        self._orders = {
            ROLES.index(role): Order(examples, batch_size, (seed, _ORDER, ROLES.index(role)))
            for role in ("train", "regularisation")
            if (examples := data.with_role(role))
        }

    def __call__(self, step: int) -> list[Noised]:
        batch = []
        for role, order in self._orders.items():
            examples = order.batch(step)
            for slot, example in enumerate(examples):
                rng = np.random.default_rng([self._seed, _DRAWS, role, step, slot])
                batch.append(self._objective.noised(example.draw(rng), rng, 1 / len(examples)))
        return batch
