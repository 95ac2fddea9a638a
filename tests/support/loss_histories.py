"""Picture losses that are drawn at random, with no training."""

import numpy as np

from graft.dataset.losses.history import CHANNEL_GROUPS, VISIT, History, Picture


def numbered(count):
    return [Picture(f"content{number}", "edits") for number in range(count)]


def drawn(pictures, epochs=20, factors=(), seed=0):
    """The loss falls a hundredfold over sigma, and by half through the run. `factors` scale it, by position."""
    rng = np.random.default_rng(seed)
    count = len(pictures)
    visits = np.empty(count * epochs, VISIT)
    visits["step"] = np.arange(len(visits)) + 1
    visits["picture"] = np.concatenate([rng.permutation(count) for _ in range(epochs)])
    visits["sigma"] = rng.random(len(visits))
    visits["size"] = 1024
    visits["bias"] = rng.normal(0, 0.05, (len(visits), CHANNEL_GROUPS))

    scales = rng.uniform(0.95, 1.05, count)
    for position, factor in dict(factors).items():
        scales[position] = factor
    curve = 0.01 ** visits["sigma"] * 0.5 ** (visits["step"] / len(visits))
    visits["loss"] = curve * scales[visits["picture"]] * rng.lognormal(0, 0.1, len(visits))
    return History(pictures, visits)
