"""Weights that are computed from another frozen weight at each use."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from .base import FrozenWeight


class PatchedWeight(FrozenWeight):
    """A quantised weight under patches. Merged once, it would stay dense, or lose the patches to rounding."""

    def __init__(self, base: FrozenWeight, merge: Callable[[Tensor], Tensor], shape: Sequence[int]) -> None:
        """`merge` gives a patched copy of the dense weight. Its shape may differ, since a patch can widen a layer."""
        super().__init__(shape, base.tensors)
        self._base = base
        self._merge = merge

    def dequantise(self, tensors: Sequence[Tensor], dtype: torch.dtype) -> Tensor:
        return self._merge(self._base.dequantise(tensors, dtype)).to(dtype)


class WeightRows(FrozenWeight):
    """Some outputs of a fused weight, such as the k of qkv. It stores nothing, and fetches the whole weight."""

    def __init__(self, whole: FrozenWeight, rows: range) -> None:
        super().__init__((len(rows), *whole.shape[1:]), [])
        self._whole = whole
        self._rows = rows

    def dequantise(self, tensors: Sequence[Tensor], dtype: torch.dtype) -> Tensor:
        return self._whole.dense(dtype)[self._rows.start : self._rows.stop]
