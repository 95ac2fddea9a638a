"""Registers the kernels as operations for the compiler. That is slow, so it waits until something is compiled."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .kernels import KERNELS, LAYERS
from .onednn import linear

# Not `custom_op`, whose wrappers cost more for each call than a small layer does.
_library = torch.library.Library("graft", "DEF")
_library.define("frozen(str kernel, Tensor x, Tensor handle, SymInt[] shape, ScalarType dtype) -> Tensor")
_library.define("linear(Tensor x, Tensor weight, Tensor? bias) -> Tensor")


def _frozen(kernel: str, x: Tensor, handle: Tensor, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    """A kernel as a compiled graph calls it. One graph serves every block, since only the handles differ."""
    return KERNELS[kernel](LAYERS[int(handle)], x, shape).contiguous()


_library.impl("frozen", _frozen, "CompositeExplicitAutograd")
_library.impl("linear", linear, "CompositeExplicitAutograd")
torch.library.register_fake("graft::frozen", lambda kernel, x, handle, shape, dtype: x.new_empty(shape, dtype=dtype))
torch.library.register_fake("graft::linear", lambda x, weight, bias: x.new_empty(x.shape[0], weight.shape[0]))
