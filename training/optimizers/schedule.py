"""The learning rate's schedule."""

import math

from .settings import OptimizerSettings


def schedule_factor(settings: OptimizerSettings, steps_done: int, steps: int) -> float:
    """The next step's learning rate, as a share of the peak."""
    if steps_done < settings.warmup_steps:
        return (steps_done + 1) / settings.warmup_steps
    progress = (steps_done - settings.warmup_steps) / max(1, steps - settings.warmup_steps)
    match settings.schedule:
        case "constant":
            return 1
        case "linear":
            return 1 - progress
        case "cosine":
            return _cosine(progress)
        case "cosine with restarts":
            return _cosine(progress * settings.cycles % 1)


def _cosine(progress: float) -> float:
    return (1 + math.cos(math.pi * progress)) / 2
