"""The distribution that a step's sigmas are drawn from.

It is defined over noise levels, which run from 0, clean, to 1, pure noise, for every kind of model. A level is a flow
model's sigma, a discrete model's share of its timesteps, and sigma / (1 + sigma) for the rest.
"""

import math
from functools import lru_cache

import numpy as np

from ..host.schedule import Schedule
from .families import Family, family_of
from .settings import LossSettings

_EDGE = 1e-4  # levels stay this far from 0 and 1, where the logit is infinite
_TABLE_SIZE = 2049
# The latents that `weighted` is derived for: those of 1,024 pixels, with this much variance left by the caption.
_LATENT_SIDE = 128
_LATENT_VARIANCE = 0.5
# The levels at which Wan 2.2 hands over from its high-noise expert to its low-noise one.
_TEXT_TO_VIDEO_BOUNDARY = 0.875
_IMAGE_TO_VIDEO_BOUNDARY = 0.9


def expert_boundary(is_image_to_video: bool) -> float:
    return _IMAGE_TO_VIDEO_BOUNDARY if is_image_to_video else _TEXT_TO_VIDEO_BOUNDARY


class SigmaDistribution:
    def __init__(self, settings: LossSettings, schedule: Schedule, family: Family | None = None) -> None:
        self._settings = settings
        self._schedule = schedule
        self._family = family or family_of(schedule.family_names)
        self._kind = schedule.kind

        self._lowest = settings.lowest
        self._highest = settings.highest
        boundary = expert_boundary(schedule.is_image_to_video)
        if settings.expert == "high noise":
            self._lowest = max(self._lowest, boundary)
        elif settings.expert == "low noise":
            self._highest = min(self._highest, boundary)
        if self._highest - self._lowest < 1e-3:
            raise ValueError(f"Loss Settings leave no noise level between {self._lowest:g} and {self._highest:g}.")

    def sigma_at(self, quantile: float, latent_size: int) -> float:
        """`latent_size` is frames * height * width of the latent, on which some families' shift depends."""
        level = float(np.interp(quantile, *self.cumulative_table(latent_size)))
        sigmas = self._schedule.sigmas
        if self._kind == "flow":
            return level
        if self._kind == "discrete":
            return float(sigmas[int(level * len(sigmas))])
        return min(max(level / (1 - level), float(sigmas[0])), float(sigmas[-1]))

    def cumulative_table(self, latent_size: int) -> tuple[np.ndarray, np.ndarray]:
        """Cumulative probabilities, and the level at each."""
        if not self._settings.squeeze_levels:
            return self._table_between(self._lowest, self._highest, latent_size)
        cumulative, levels = self._table_between(0, 1, latent_size)
        return cumulative, self._lowest + (self._highest - self._lowest) * levels

    def _table_between(self, lowest: float, highest: float, latent_size: int) -> tuple[np.ndarray, np.ndarray]:
        settings = self._settings
        if settings.distribution == "weighted":  # which is the same for every model and size
            return _weighted_table(lowest, highest, math.log(settings.shift or 1))
        automatic = settings.distribution == "automatic"
        is_uniform = settings.distribution == "even" or (automatic and self._is_even_by_default())
        spread = 0 if is_uniform else settings.spread or self._family.spread
        uniform_share = self._family.uniform_share if automatic else 0
        return _cumulative_table(lowest, highest, self._log_shift(latent_size), spread, uniform_share)

    def _is_even_by_default(self) -> bool:
        """A `spread` asks a flow model for a logit-normal distribution."""
        return self._kind == "discrete" or (self._family.is_even and not self._settings.spread)

    def _log_shift(self, latent_size: int) -> float:
        """The user's, or else a Model Sampling node's, the family's, or the model's own."""
        if self._settings.shift:
            return math.log(self._settings.shift)
        if self._kind != "flow":
            return 0
        log_shift = self._family.log_shift(latent_size)
        if log_shift is None or self._schedule.has_sampling_node:
            return self._schedule.log_shift
        return log_shift


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-x))


def _logit(level: float) -> float:
    return math.log(level / (1 - level))


def _logits_between(lowest: float, highest: float) -> np.ndarray:
    return np.linspace(_logit(max(lowest, _EDGE)), _logit(min(highest, 1 - _EDGE)), _TABLE_SIZE)


@lru_cache(256)
def _cumulative_table(
    lowest: float, highest: float, log_shift: float, spread: float, uniform_share: float
) -> tuple[np.ndarray, np.ndarray]:
    """Of a logit-normal distribution, or at a spread of 0 a shifted uniform one, mixed with a plain uniform one."""
    logits = _logits_between(lowest, highest)
    if spread:
        density = np.exp(-0.5 * ((logits - log_shift) / spread) ** 2) / (spread * math.sqrt(2 * math.pi))
    else:
        density = _sigmoid(logits - log_shift) * _sigmoid(log_shift - logits)
    density = (1 - uniform_share) * density + uniform_share * _sigmoid(logits) * _sigmoid(-logits) + 1e-300
    return _integrated(density, logits)


@lru_cache(16)
def _weighted_table(lowest: float, highest: float, log_shift: float) -> tuple[np.ndarray, np.ndarray]:
    """Each level is drawn in inverse proportion to the loss that is left at it, so that all add alike to the total."""
    logits = _logits_between(lowest, highest)
    unshifted = _sigmoid(logits - log_shift)
    uniform = unshifted * (1 - unshifted)  # as a density over logits
    return _integrated(uniform / least_flow_loss(unshifted), logits)


def least_flow_loss(sigma: np.ndarray) -> np.ndarray:
    """The loss of the best possible flow model, on Gaussian latents with the 1/f² power spectrum of photographs.

    A frequency of variance v leaves an error of v / ((1 - sigma)² v + sigma²) in the velocity. In two dimensions, f² is
    uniform over the frequencies, so the mean of that error is a logarithm.
    """
    lowest = _LATENT_SIDE**-2  # f², as a share of the highest
    faintest = _LATENT_VARIANCE / -math.log(lowest)  # v at the highest frequency
    signal = (1 - sigma) ** 2 * faintest
    noise = sigma**2
    return faintest / noise * np.log((signal + noise) / (signal + lowest * noise))


def _integrated(density: np.ndarray, logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    cumulative = np.concatenate([[0], (density[1:] + density[:-1]).cumsum()])  # by the trapezoidal rule
    return cumulative / cumulative[-1], _sigmoid(logits)
