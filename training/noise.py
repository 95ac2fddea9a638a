"""The noise that a sample gets, besides the plain Gaussian: an offset and coarser scales, by sd-scripts' formulas.

All of it is drawn from the sample's own generator, on the CPU. Tensors are [1, channels, *space].
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor


def offset_noise(shape: Sequence[int], strength: float | Tensor, rng: np.random.Generator) -> Tensor:
    """One value for each channel."""
    per_channel = (*shape[:2], *[1] * (len(shape) - 2))
    return strength * _gaussian(per_channel, rng)


def adaptive_strength(latent: Tensor, offset: float, scale: float) -> Tensor:
    """The offset's strength for each channel, which grows with the size of that channel's mean."""
    means = latent.mean(tuple(range(2, latent.ndim)), keepdim=True)
    return (offset + scale * means.abs()).clamp(min=0)


def with_coarser_scales(
    noise: Tensor, streams: Sequence[Sequence[int]], iterations: int, discount: float, rng: np.random.Generator
) -> Tensor:
    """Multires noise. `streams` has the shape of each latent that is packed into it, such as a video and its sound."""
    parts = noise.flatten().split([math.prod(shape) for shape in streams])
    shaped = (part.view(*shape) for part, shape in zip(parts, streams, strict=True))
    return torch.cat([_pyramid(part, iterations, discount, rng).flatten() for part in shaped]).view_as(noise)


def _pyramid(noise: Tensor, iterations: int, discount: float, rng: np.random.Generator) -> Tensor:
    """Over the last two axes of space, so each frame of a video has its own. Sound may have only one."""
    size = noise.shape[2:][-2:]
    planes = noise.view(1, -1, *size)
    mode = "bilinear" if len(size) == 2 else "linear"
    for level in range(iterations):
        ratio = 2 + 2 * rng.random()
        coarse_size = [max(1, int(length / ratio**level)) for length in size]
        coarse = _gaussian((*planes.shape[:2], *coarse_size), rng)
        planes = planes + discount**level * F.interpolate(coarse, size, mode=mode)
        if 1 in coarse_size:
            break
    return planes / planes.std()


def _gaussian(shape: Sequence[int], rng: np.random.Generator) -> Tensor:
    return torch.from_numpy(rng.standard_normal(shape, np.float32))
