"""fp32 products and attention on AMD processors, where oneDNN is twice as fast as the MKL that PyTorch calls."""

import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import product
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

_NAME = torch.cpu.get_capabilities().get("cpu_name", "") if hasattr(torch.cpu, "get_capabilities") else ""
FASTER = torch.backends.mkldnn.is_available() and "AMD" in _NAME
_LEAST_WORK = 2**21  # multiplications that repay a call, which repacks the weight
_SCORES = 2**20  # held at a time
_LOG2_E = math.log2(math.e)  # exp2 is four times as fast as exp


def suits(x: Tensor) -> bool:
    return FASTER and x.is_cpu and x.dtype == torch.float32


def _product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise.default(x, weight, bias, "none", [], "")


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear` of a matrix, outside autograd. `weight` may be transposed for free, but `x` is then copied."""
    if suits(x):
        if torch.compiler.is_compiling():
            return torch.ops.graft.linear(x, weight, bias)
        if x.shape[0] > 1 and x.shape[0] * weight.numel() >= _LEAST_WORK:
            dense = weight.is_contiguous() or weight.T.is_contiguous()  # on a slice, oneDNN is 700 times as slow
            return _product(x, weight if dense else weight.T.contiguous().T, bias)
    return F.linear(x, weight, bias)


def weight_gradient(gradient: Tensor, x: Tensor) -> Tensor:
    """`gradient.T @ x`. On a CPU the narrower goes first, so a tall result comes column by column."""
    return linear(x.T, gradient.T).T if x.is_cpu and gradient.shape[1] > x.shape[1] else linear(gradient.T, x.T)


def add_blockwise(x: Tensor, blocks: Tensor, offset: Tensor) -> Tensor | None:
    """As a grouped convolution, which goes to oneDNN if it is dilated. x is [tokens, channels]."""
    if not suits(x):
        return None
    picture, size = x[None, None].permute(0, 3, 1, 2), blocks.shape[-1]
    weight = (blocks + torch.eye(size)).reshape(-1, size, 1, 1)
    return F.conv2d(picture, weight, -offset, dilation=2, groups=blocks.shape[0]).permute(0, 2, 3, 1).reshape(x.shape)


def _tiles(query: Tensor, key: Tensor) -> Iterator[tuple[tuple[int, int], tuple[int, int, slice]]]:
    """The index of a head, and of some of its queries."""
    batch, heads, count, _ = query.shape
    rows = -(-count // -(-count // max(256, _SCORES // key.shape[2])))
    for sample, head, start in product(range(batch), range(heads), range(0, count, rows)):
        yield (sample, head), (sample, head, slice(start, start + rows))


def _by_token(like: Tensor) -> Tensor:
    """Zeros for [batch, heads, tokens, ...], laid out as PyTorch's kernel has them."""
    return like.new_zeros(like.transpose(1, 2).shape).transpose(1, 2)


def _attend(query: Tensor, key: Tensor, value: Tensor, scale: float) -> tuple[Tensor, Tensor]:
    output, log_sums = torch.empty_like(query), _by_token(query[..., 0])
    key, value = key.contiguous(), value.contiguous()
    for head, rows in _tiles(query, key):
        scores = _product(query[rows] * (scale * _LOG2_E), key[head])
        weights = scores.sub_(largest := scores.amax(1, keepdim=True)).exp2_()
        sums = weights.sum(1, keepdim=True)
        torch.div(_product(weights, value[head].T), sums, out=output[rows])
        log_sums[rows] = (largest + sums.log2())[:, 0] / _LOG2_E
    return output, log_sums


def _attend_backward(*tensors: Tensor, scale: float) -> tuple[Tensor, Tensor, Tensor]:
    """Scores are [keys, queries] here, so that what is subtracted for each query is a bias."""
    gradient, query, key, value, output, log_sums = tensors
    to_query, to_key, to_value = map(_by_token, (query, key, value))
    key, value = key.contiguous(), value.contiguous()
    for head, rows in _tiles(query, key):
        queries, arriving = query[rows] * (scale * _LOG2_E), gradient[rows].contiguous()
        weights = _product(key[head], queries, log_sums[rows] * -_LOG2_E).exp2_()
        to_value[head].add_(_product(weights, arriving.T))
        to_scores = _product(value[head], arriving, -(arriving * output[rows]).sum(1)).mul_(weights)
        to_key[head].add_(_product(to_scores, queries.T), alpha=1 / _LOG2_E)
        to_query[rows].add_(_product(key[head].T, to_scores.T).T, alpha=scale)
    return to_query, to_key, to_value


def _route(own: Callable[..., Any], stock: Any, first: int, keys: Any, *args: Any, **options: Any) -> Any:
    """`first` is the query's place. Dropout, masks, shared heads and small sizes are left to PyTorch."""
    count = 6 if first else 3
    query, key = args[first : first + 2]
    plain = not any(args[count:]) and options.get("attn_mask") is None and query.shape[:2] == key.shape[:2]
    if plain and suits(query) and query.shape[2] * key.shape[2] * key.shape[3] >= _LEAST_WORK:
        scale = options.get("scale")
        return own(*args[:count], scale=query.shape[3] ** -0.5 if scale is None else scale)
    return stock.call_boxed(keys, *args, **options)


@contextmanager
def attention(device: torch.device) -> Iterator[None]:
    """Replaces PyTorch's CPU kernel itself, so that autograd, recomputation and compiled graphs all see no change."""
    if not FASTER or device.type != "cpu":
        yield
        return
    name = "_scaled_dot_product_flash_attention_for_cpu"
    with torch.library._scoped_library("aten", "IMPL") as library:
        for kernel, own, first in ((name, _attend, 0), (f"{name}_backward", _attend_backward, 1)):
            stock = torch.library.get_kernel(f"aten::{kernel}", "CPU")
            with warnings.catch_warnings(action="ignore"):  # that a kernel is being replaced
                library.impl(kernel, partial(_route, own, stock, first), "CPU", with_keyset=True)
        yield
