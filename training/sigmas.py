"""The distribution that a step's sigmas are drawn from.

It is defined over noise levels, which run from 0, clean, to 1, pure noise, for every kind of model. A level is a flow
model's sigma, a discrete model's share of its timesteps, and sigma / (1 + sigma) for the rest.
"""

import math
from functools import lru_cache

import numpy as np

from ..host.schedule import Schedule
from .families import family_of
from .settings import LossSettings

_EDGE = 1e-4  # levels stay this far from 0 and 1, where the logit is infinite
_TABLE_SIZE = 2049
# The levels at which Wan 2.2 hands over from its high-noise expert to its low-noise one.
_TEXT_TO_VIDEO_BOUNDARY = 0.875
_IMAGE_TO_VIDEO_BOUNDARY = 0.9


class SigmaDistribution:
    def __init__(self, settings: LossSettings, schedule: Schedule | None) -> None:
        """Without a schedule, it is that of a flow model with no shift."""
        self._settings = settings
        self._schedule = schedule
        self._family = family_of(schedule.family_names if schedule else ())
        self._kind = schedule.kind if schedule else "flow"

        self._lowest = settings.lowest
        self._highest = settings.highest
        boundary = _IMAGE_TO_VIDEO_BOUNDARY if schedule and schedule.is_image_to_video else _TEXT_TO_VIDEO_BOUNDARY
        if settings.expert == "high noise":
            self._lowest = max(self._lowest, boundary)
        elif settings.expert == "low noise":
            self._highest = min(self._highest, boundary)
        if self._highest - self._lowest < 1e-3:
            raise ValueError(f"Loss Settings leave no noise level between {self._lowest:g} and {self._highest:g}.")

    def sigma_at(self, quantile: float, latent_size: int) -> float:
        """`latent_size` is frames * height * width of the latent, on which some families' shift depends."""
        assert self._schedule
        level = float(np.interp(quantile, *self.cumulative_table(latent_size)))
        sigmas = self._schedule.sigmas
        if self._kind == "flow":
            return level
        if self._kind == "discrete":
            return float(sigmas[int(level * len(sigmas))])
        return min(max(level / (1 - level), float(sigmas[0])), float(sigmas[-1]))

    def cumulative_table(self, latent_size: int) -> tuple[np.ndarray, np.ndarray]:
        """Cumulative probabilities, and the level at each."""
        settings = self._settings
        automatic = settings.distribution == "automatic"
        is_uniform = settings.distribution == "even" or (automatic and self._kind == "discrete")
        spread = 0 if is_uniform else settings.spread or self._family.spread
        uniform_share = self._family.uniform_share if automatic else 0
        return _cumulative_table(self._lowest, self._highest, self._log_shift(latent_size), spread, uniform_share)

    def _log_shift(self, latent_size: int) -> float:
        """The user's, or else a Model Sampling node's, the family's, or the model's own."""
        if self._settings.shift:
            return math.log(self._settings.shift)
        if self._schedule is None or self._kind != "flow":
            return 0
        log_shift = self._family.log_shift(latent_size)
        if log_shift is None or self._schedule.has_sampling_node:
            return self._schedule.log_shift
        return log_shift


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-x))


def _logit(level: float) -> float:
    return math.log(level / (1 - level))


@lru_cache(256)
def _cumulative_table(
    lowest: float, highest: float, log_shift: float, spread: float, uniform_share: float
) -> tuple[np.ndarray, np.ndarray]:
    """Of a logit-normal distribution, or at a spread of 0 a shifted uniform one, mixed with a plain uniform one."""
    logits = np.linspace(_logit(max(lowest, _EDGE)), _logit(min(highest, 1 - _EDGE)), _TABLE_SIZE)
    if spread:
        density = np.exp(-0.5 * ((logits - log_shift) / spread) ** 2) / (spread * math.sqrt(2 * math.pi))
    else:
        density = _sigmoid(logits - log_shift) * _sigmoid(log_shift - logits)
    density = (1 - uniform_share) * density + uniform_share * _sigmoid(logits) * _sigmoid(-logits) + 1e-300
    cumulative = np.concatenate([[0], (density[1:] + density[:-1]).cumsum()])  # by the trapezoidal rule
    return cumulative / cumulative[-1], _sigmoid(logits)
