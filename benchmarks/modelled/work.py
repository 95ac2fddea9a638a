"""The arithmetic and the bytes of one of PyTorch's kernels, from the shapes of its tensors."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from .cards import Arithmetic

_NO_KERNEL = {"empty", "empty_strided", "resize_", "_local_scalar_dense"}
_ONLY_WRITE_FIRST = {"copy_", "fill_", "zero_"}
_GATHERS = {"index", "index_select", "embedding", "gather"}
_PRODUCTS = {"mm", "addmm", "addmm_", "bmm", "baddbmm", "_int_mm"}
_ATTENTION = "_scaled_dot_product_flash_attention_for_cpu"
_SCATTERED_READ = 8  # bytes that an element costs at least, when a copy reads across its source's rows


class Work(NamedTuple):
    kind: str  # the heading that it is summed under
    size: float  # bytes read and written
    operations: float = 0
    arithmetic: Arithmetic = "fp32"


def size_of(*values: object) -> int:
    """The bytes of all tensors in these. An axis that is only broadcast counts once."""
    tensors = (leaf for leaf in tree_leaves(values) if isinstance(leaf, Tensor))
    return sum(_stored_elements(tensor) * tensor.itemsize for tensor in tensors)


def work_of(name: str, args: Sequence[Any], result: Any) -> Work | None:
    """None if the operation launches nothing."""
    if name in _NO_KERNEL:
        return None
    size = size_of(args[1:] if name in _ONLY_WRITE_FIRST else args, result)
    if name in _PRODUCTS:
        *_, left, right = (value for value in args if isinstance(value, Tensor))
        is_thin = min(*left.shape[-2:], right.shape[-1]) <= 64
        return Work("thin products" if is_thin else "products", size, 2 * left.numel() * right.shape[-1], _kind(left))
    if name == "convolution":
        return Work("products", size, 2 * result.numel() * args[1][0].numel(), _kind(result))
    if name == "convolution_backward":
        gradients = sum(args[-1][:2])  # of the input and the weight
        size = size_of(args[0], args[2], result)
        return Work("products", size, 2 * gradients * args[0].numel() * args[2][0].numel(), _kind(args[0]))
    if name == _ATTENTION:
        return Work("attention", size, 4 * args[0].numel() * args[1].shape[2], "attention")
    if name == f"{_ATTENTION}_backward":
        return Work("attention", size, 10 * args[1].numel() * args[2].shape[2], "attention")
    if name in _GATHERS:
        return Work("pointwise", 2 * size_of(result))
    if name == "copy_" and _innermost_axis(args[0]) != _innermost_axis(args[1].expand_as(args[0])):
        size += _stored_elements(args[1]) * max(0, _SCATTERED_READ - args[1].itemsize)
    return Work("pointwise", size)


def _kind(tensor: Tensor) -> Arithmetic:
    if tensor.dtype == torch.int8:
        return "int8"
    return "16-bit" if tensor.itemsize == 2 else "fp32"


def _stored_elements(tensor: Tensor) -> int:
    return math.prod(size for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if stride)


def _innermost_axis(tensor: Tensor) -> int:
    axes = [axis for axis in range(tensor.ndim) if tensor.shape[axis] > 1 and tensor.stride(axis)]
    return min(axes, key=tensor.stride, default=0)
