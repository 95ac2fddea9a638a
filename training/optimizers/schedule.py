"""The learning rate's schedule."""

import math

from .settings import OptimizerSettings


def schedule_factor(settings: OptimizerSettings, steps_done: int, steps: int) -> float:
    """The next step's learning rate, as a share of the peak."""
    warmup = int(settings.warmup_share * steps) if settings.warmup_share else settings.warmup_steps
    if steps_done < warmup:
        return (steps_done + 1) / warmup
    if settings.schedule == "constant":
        return 1
    height = _height(settings, steps_done - warmup, max(1, steps - warmup))
    return settings.min_lr_ratio + (1 - settings.min_lr_ratio) * height


def _height(settings: OptimizerSettings, steps_done: int, steps: int) -> float:
    """From 1 at the peak to 0 at the lowest rate. The steps count from the end of the warm-up."""
    progress = steps_done / steps
    match settings.schedule:
        case "cosine":
            return _cosine(progress)
        case "cosine with restarts":
            return _cosine(progress * settings.cycles % 1)
        case "cosine annealing":
            return _cosine(steps_done / settings.annealing_steps)
        case "polynomial":
            return math.pow(1 - progress, settings.power)
        case _:
            return 1 - progress


def _cosine(progress: float) -> float:
    return (1 + math.cos(math.pi * progress)) / 2
