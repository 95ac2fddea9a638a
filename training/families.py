"""The defaults that differ between model families. A model with no row trains on its own schedule."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

# Of the table below. A run keeps the revision that it started with, so a new row is `since` a new one.
FIRST_REVISION = 1  # release 0.1.0
LATEST_REVISION = 2


@dataclass(frozen=True)
class ShiftBySize:
    """A shift whose logarithm is linear in the number of tokens between two points, and constant beyond them."""

    tokens: tuple[int, int]
    log_shifts: tuple[float, float]
    patch: int  # positions of the latent in one token

    def log_shift(self, latent_size: int) -> float:
        return float(np.interp(latent_size / self.patch, self.tokens, self.log_shifts))


@dataclass(frozen=True)
class Family:
    shift: float | ShiftBySize | None = None  # of a flow model's noise levels; None is the model's own
    is_even: bool = False  # its noise levels are uniform before the shift, and not logit-normal
    spread: float = 1.0  # of the logit-normal distribution
    uniform_share: float = 0.0  # of the noise levels, which are drawn uniformly instead
    guidance: float = 1.0  # for models with a guidance input
    distilled_cfg: float = 1.0  # the guidance that is built into its predictions, which the loss preserves
    published_as: tuple[str, str] | None = None  # its names in a file's metadata: kohya's, and ModelSpec's
    since: int = FIRST_REVISION

    def log_shift(self, latent_size: int) -> float | None:
        if isinstance(self.shift, ShiftBySize):
            return self.shift.log_shift(latent_size)
        return None if self.shift is None else math.log(self.shift)


# By the name of ComfyUI's class in `supported_models`. Subclasses share their parent's row.
FAMILIES = {
    "SD15": Family(published_as=("sd_v1", "stable-diffusion-v1")),
    "SD20": Family(published_as=("sd_v2", "stable-diffusion-v2-512")),
    "SDXL": Family(published_as=("sdxl_base_v1-0", "stable-diffusion-xl-v1-base")),
    "SD3": Family(shift=2, published_as=("sd3", "stable-diffusion-v3")),
    "Flux": Family(shift=ShiftBySize((256, 4096), (0.5, 1.15), patch=4), published_as=("flux1", "flux-1-dev")),
    "Flux2": Family(shift=ShiftBySize((256, 4096), (0.5, 1.15), patch=1)),
    "Chroma": Family(shift=1, spread=1.3, guidance=0),
    "QwenImage": Family(shift=ShiftBySize((256, 8192), (0.5, 0.9), patch=4)),
    "ZImage": Family(shift=2),
    "WAN21_T2V": Family(shift=3),
    "HunyuanVideo": Family(shift=7),
    "HunyuanVideo15": Family(shift=2),
    "HunyuanImage21": Family(),
    "LTXV": Family(shift=ShiftBySize((1024, 4096), (0.95, 2.05), patch=1), uniform_share=0.1),
    "Flux3": Family(shift=6.93, is_even=True, since=2),
    "QwenImage21": Family(shift=ShiftBySize((256, 8192), (0.5, 0.9), patch=1), is_even=True, since=2),
    "Krea2": Family(shift=ShiftBySize((256, 6400), (0.5, 1.15), patch=4), since=2),
    "Anima": Family(shift=1, since=2),
    "MiniMaxH3": Family(is_even=True, distilled_cfg=3.5, since=2),
    "MiniMaxH3Image": Family(since=2),  # step-distilled, so other trainers give it a helper and not that loss
    # Its makers draw two logits from N(-0.4, 1) and take the larger, which has this mean and spread.
    "ACEStep15": Family(shift=math.exp(0.164), spread=0.826, since=2),
}


def family_of(family_names: Sequence[str], revision: int = LATEST_REVISION) -> Family:
    """As that revision of the table had it."""
    rows = (FAMILIES[name] for name in family_names if name in FAMILIES)
    return next((row for row in rows if row.since <= revision), Family())
