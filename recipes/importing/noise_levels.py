"""What the trainers' ways of drawing noise levels have in common."""

import math

from .keys import Keys

FLUX_MODELS = ("Flux.1", "Flux.1 schnell", "Flux Kontext")
_LARGEST_FLUX_SIDE = 1024  # up to which Graft's own shift for Flux is the same line


def levels(distribution: str, shift: float, spread: float = 0) -> dict[str, object]:
    """A shift of 0 is the model's own."""
    settings: dict[str, object] = {"loss.distribution": distribution, "loss.shift": round(shift, 4)}
    return settings | {"loss.spread": spread} if spread else settings


def take_flux_shift(keys: Keys, names: str, distribution: str, spread: float = 0) -> None:
    """A shift whose logarithm goes from 0.5 at 256 tokens to 1.15 at 4,096. The resolution must have been set."""
    resolution = int(str(keys.recipe.settings.get("load.resolution", _LARGEST_FLUX_SIDE)))
    if keys.recipe.model_name in FLUX_MODELS and resolution <= _LARGEST_FLUX_SIDE:
        keys.map(names, levels(distribution, 0, spread))
        return
    tokens = (resolution / 16) ** 2
    shift = min(100, math.exp(min(5, 0.5 + (1.15 - 0.5) * (tokens - 256) / (4096 - 256))))
    keys.map(names, levels(distribution, shift, spread), f"That is the shift at {resolution} pixels, for all sizes.")
