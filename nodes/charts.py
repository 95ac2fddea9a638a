"""The picture that Loss Settings shows."""

import numpy as np
from PIL import Image, ImageDraw

from ..dataset.lettering import Lettering
from ..host.schedule import Schedule
from ..training.settings import LossSettings
from ..training.sigmas import SigmaDistribution

_SIDE = 1024  # pixels, of the picture that the distribution is shown for
_BARS = 40
_LEFT, _BOTTOM, _WIDTH, _HEIGHT = 40, 270, 600, 220  # of the plot
_TICKS = {0: "0, clean", 0.25: "0.25", 0.5: "0.5", 0.75: "0.75", 1: "1, noise"}


def noise_level_histogram(settings: LossSettings, schedule: Schedule) -> Image.Image:
    latent_side = _SIDE // schedule.stride
    cumulative, levels = SigmaDistribution(settings, schedule).cumulative_table(latent_side**2)
    shares = np.diff(np.interp(np.linspace(0, 1, _BARS + 1), levels, cumulative))

    image = Image.new("RGB", (2 * _LEFT + _WIDTH, _BOTTOM + 50), "white")
    draw = ImageDraw.Draw(image)
    lettering = Lettering(16)
    bar_width = _WIDTH // _BARS
    for index, share in enumerate(shares):
        left = _LEFT + bar_width * index
        top = _BOTTOM - _HEIGHT * share / shares.max()
        draw.rectangle((left, top, left + bar_width - 2, _BOTTOM), "#4c9be8")
    for level, label in _TICKS.items():
        lettering.draw_centred(draw, _LEFT + _WIDTH * level, _BOTTOM + 10, label, "black")
    model = f"{schedule.family_names[0]} at {_SIDE} px"
    lettering.draw_centred(draw, image.width // 2, 14, f"How often each noise level is trained, for {model}", "black")
    return image
