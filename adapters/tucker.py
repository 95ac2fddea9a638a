"""Tucker's form of a convolution's `down`: a matrix [rank, in], and then a core [rank, rank, *kernel].

Files hold the product of the two. ComfyUI's loader fails on LoKr's core, and on any core that is not 2-D.
"""

import math

import torch
from torch import Tensor

from ..runtime.layers import FrozenLayer
from .settings import AdapterSettings


def takes_core(layer: FrozenLayer, settings: AdapterSettings) -> bool:
    return settings.tucker and math.prod(layer.shape[2:]) > 1


def absorb_core(core: Tensor | None, down: Tensor) -> Tensor:
    """[rank, in, *kernel]. Without a core, `down` has the kernel in it already."""
    return down if core is None else torch.einsum("ab...,bi->ai...", core, down).contiguous()
