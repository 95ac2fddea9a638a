"""The distribution of noise levels.

A level runs from 0, clean, to 1, pure noise. It is a flow model's sigma, a discrete model's share of its
timesteps, and sigma / (1 + sigma) for the rest.
"""

import math
from functools import lru_cache

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from ..host.schedule import Schedule
from .families import family_of
from .settings import LossSettings

_EDGE = 1e-4


def _logistic(x: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-x))


@lru_cache(256)
def _table(low: float, high: float, log_shift: float, spread: float, even: float) -> tuple[np.ndarray, np.ndarray]:
    """Cumulative probabilities and their levels. A spread of 0 is an even distribution, shifted."""
    first, last = (math.log(end / (1 - end)) for end in (max(low, _EDGE), min(high, 1 - _EDGE)))
    x = np.linspace(first, last, 2049)
    if spread:
        density = np.exp(-0.5 * ((x - log_shift) / spread) ** 2) / (spread * math.sqrt(2 * math.pi))
    else:
        density = _logistic(x - log_shift) * _logistic(log_shift - x)
    density = (1 - even) * density + even * _logistic(x) * _logistic(-x) + 1e-300
    cumulative = np.concatenate([[0], (density[1:] + density[:-1]).cumsum()])
    return cumulative / cumulative[-1], _logistic(x)


class SigmaDistribution:
    def __init__(self, settings: LossSettings, schedule: Schedule | None) -> None:
        """Without a schedule, it is that of a flow model with no shift."""
        self._settings, self._schedule = settings, schedule
        self._family, self._kind = (
            family_of(schedule.lineage if schedule else ()),
            schedule.kind if schedule else "flow",
        )
        self.low, self.high = settings.lowest, settings.highest
        if settings.expert != "no":
            boundary = 0.9 if schedule and schedule.takes_a_picture else 0.875
            upper = settings.expert == "high noise"
            self.low, self.high = max(self.low, boundary * upper), min(self.high, 1 if upper else boundary)
        if self.high - self.low < 1e-3:
            raise ValueError(f"Loss Settings leave no noise level between {self.low:g} and {self.high:g}.")

    def _distribution(self, cells: int) -> tuple[np.ndarray, np.ndarray]:
        settings, family, schedule = self._settings, self._family, self._schedule
        log_shift = family.log_shift(cells) if self._kind == "flow" else 0
        if settings.shift:
            log_shift = math.log(settings.shift)
        elif schedule and self._kind == "flow" and (log_shift is None or schedule.has_sampling_node):
            log_shift = schedule.log_shift
        automatic = settings.distribution == "automatic"
        even = settings.distribution == "even" or (automatic and self._kind == "discrete")
        spread = 0 if even else settings.spread or family.spread
        return _table(self.low, self.high, log_shift or 0, spread, family.uniform_share * automatic)

    def sigma_at(self, quantile: float, cells: int) -> float:
        """For a latent with so many places."""
        assert self._schedule
        level, sigmas = float(np.interp(quantile, *self._distribution(cells))), self._schedule.sigmas
        if self._kind == "discrete":
            return float(sigmas[int(level * len(sigmas))])
        return level if self._kind == "flow" else min(max(level / (1 - level), float(sigmas[0])), float(sigmas[-1]))

    def picture(self) -> Image.Image:
        """A histogram, for a picture of 1024 px."""
        cumulative, levels = self._distribution((1024 // (self._schedule.stride if self._schedule else 8)) ** 2)
        shares = np.diff(np.interp(np.linspace(0, 1, 41), levels, cumulative))
        image, font = Image.new("RGB", (680, 320), "white"), ImageFont.load_default(16)
        draw = ImageDraw.Draw(image)
        for index, share in enumerate(shares):
            draw.rectangle((40 + 15 * index, 270 - 220 * share / shares.max(), 53 + 15 * index, 270), "#4c9be8")
        for level, label in {0: "0, clean", 0.25: "0.25", 0.5: "0.5", 0.75: "0.75", 1: "1, noise"}.items():
            draw.text((40 + 600 * level, 280), label, "black", font, "ma")
        model = f"{self._schedule.lineage[0]} at 1024 px" if self._schedule else "a flow model with no shift of its own"
        draw.text((340, 14), f"How often each noise level is trained, for {model}", "black", font, "ma")
        return image
