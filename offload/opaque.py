"""Registers the kernels as one operation for the compiler. That is slow, so it waits until something is compiled."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .kernels import KERNELS, LAYERS


@torch.library.custom_op("graft::frozen", mutates_args=())
def opaque(kernel: str, x: Tensor, handle: Tensor, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    """A kernel as a compiled graph calls it. One graph serves every block, since only the handles differ."""
    return KERNELS[kernel](LAYERS[int(handle)], x, shape).contiguous()


@opaque.register_fake
def _(kernel: str, x: Tensor, handle: Tensor, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    return x.new_empty(shape, dtype=dtype)
