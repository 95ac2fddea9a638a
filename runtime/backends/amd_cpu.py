"""AMD CPUs, where oneDNN does fp32 products and attention twice as fast as the MKL that PyTorch calls."""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import product
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .cpu import CPUBackend


def _cpu_name() -> str:
    if not hasattr(torch.cpu, "get_capabilities"):  # older PyTorch
        return ""
    return str(torch.cpu.get_capabilities().get("cpu_name", ""))


ENABLED = torch.backends.mkldnn.is_available() and "AMD" in _cpu_name()
_MIN_MULTIPLICATIONS = 2**21  # below this a call does not pay, since it repacks the weight
_SCORES_PER_TILE = 2**20  # attention scores that are held at a time
_LOG2_E = math.log2(math.e)  # softmax runs in base 2, since exp2 is four times as fast as exp


class AMDCPUBackend(CPUBackend):
    def linear(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        if x.dtype != torch.float32:
            return F.linear(x, weight, bias)
        if torch.compiler.is_compiling():
            return torch.ops.graft.linear(x, weight, bias)  # comes back here when the graph runs
        tokens = x.shape[0]
        if tokens == 1 or tokens * weight.numel() < _MIN_MULTIPLICATIONS:
            return F.linear(x, weight, bias)
        if not (weight.is_contiguous() or weight.T.is_contiguous()):
            weight = weight.T.contiguous().T  # on a slice, the library is 700 times as slow
        return _linear(x, weight, bias)

    def add_block_diagonal(self, x: Tensor, blocks: Tensor, offset: Tensor) -> Tensor | None:
        """As a grouped 1x1 convolution. Dilation changes nothing there, but makes PyTorch choose the fast library."""
        if x.dtype != torch.float32:
            return None
        count, size, _ = blocks.shape
        image = x[None, None].permute(0, 3, 1, 2)  # [1, channels, 1, tokens], channels last
        weight = (blocks + torch.eye(size)).reshape(-1, size, 1, 1)
        result = F.conv2d(image, weight, -offset, dilation=2, groups=count)
        return result.permute(0, 2, 3, 1).reshape(x.shape)

    @contextmanager
    def kernel_overrides(self) -> Iterator[None]:
        """Replaces the attention kernel itself, so that autograd, recomputation and compiled graphs see no change."""
        name = "_scaled_dot_product_flash_attention_for_cpu"
        overrides = {name: _attention_override, f"{name}_backward": _attention_backward_override}
        with torch.library._scoped_library("aten", "IMPL") as library:
            for kernel, override in overrides.items():
                stock = torch.library.get_kernel(f"aten::{kernel}", "CPU")
                with warnings.catch_warnings(action="ignore"):  # PyTorch warns that a kernel is being replaced
                    library.impl(kernel, partial(override, stock), "CPU", with_keyset=True)
            yield


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`weight` may be a transposed view for free. If `x` is one, it is copied."""
    return torch.ops.mkldnn._linear_pointwise.default(x, weight, bias, "none", [], "")


def _attention_override(stock: Any, dispatch_keys: object, *args: Any, **options: Any) -> tuple[Tensor, ...]:
    query, key, value, *dropout_and_causal = args
    if any(dropout_and_causal) or not _suits_attention(query, key, options.get("attn_mask")):
        return stock.call_boxed(dispatch_keys, *args, **options)
    return _attention(query, key, value, _scale(query, options.get("scale")))


def _attention_backward_override(stock: Any, dispatch_keys: object, *args: Any, **options: Any) -> tuple[Tensor, ...]:
    grad_output, query, key, value, output, log_sum_exp, *dropout_and_causal = args
    if any(dropout_and_causal) or not _suits_attention(query, key, options.get("attn_mask")):
        return stock.call_boxed(dispatch_keys, *args, **options)
    scale = _scale(query, options.get("scale"))
    return _attention_backward(grad_output, query, key, value, output, log_sum_exp, scale)


def _suits_attention(query: Tensor, key: Tensor, mask: Tensor | None) -> bool:
    """Masks, grouped heads, other dtypes and small sizes are left to PyTorch."""
    if not ENABLED or mask is not None or query.dtype != torch.float32 or query.shape[:2] != key.shape[:2]:
        return False
    _, _, keys, width = key.shape
    return query.shape[2] * keys * width >= _MIN_MULTIPLICATIONS


def _scale(query: Tensor, given: float | None) -> float:
    return query.shape[3] ** -0.5 if given is None else given


def _tiles(query: Tensor, key: Tensor) -> Iterator[tuple[tuple[int, int], tuple[int, int, slice]]]:
    """For each tile, the index of its head and the index of its queries in that head."""
    batch, heads, queries, _ = query.shape
    most_rows = max(256, _SCORES_PER_TILE // key.shape[2])
    rows = math.ceil(queries / math.ceil(queries / most_rows))  # tiles of equal size
    for sample, head, start in product(range(batch), range(heads), range(0, queries, rows)):
        yield (sample, head), (sample, head, slice(start, start + rows))


def _token_major_zeros(like: Tensor) -> Tensor:
    """[batch, heads, tokens, ...], stored as [batch, tokens, heads, ...], as PyTorch's own kernel stores it."""
    return like.new_zeros(like.transpose(1, 2).shape).transpose(1, 2)


def _attention(query: Tensor, key: Tensor, value: Tensor, scale: float) -> tuple[Tensor, Tensor]:
    """The output [batch, heads, queries, width] and the log-sum-exp of the scores [batch, heads, queries]."""
    output = torch.empty_like(query)
    log_sum_exp = _token_major_zeros(query[..., 0])
    key = key.contiguous()
    value = value.contiguous()
    for head, rows in _tiles(query, key):
        scores = _linear(query[rows] * (scale * _LOG2_E), key[head])  # [queries, keys]
        largest = scores.amax(1, keepdim=True)
        weights = scores.sub_(largest).exp2_()
        sums = weights.sum(1, keepdim=True)
        torch.div(_linear(weights, value[head].T), sums, out=output[rows])
        log_sum_exp[rows] = (largest + sums.log2())[:, 0] / _LOG2_E
    return output, log_sum_exp


def _attention_backward(
    grad_output: Tensor, query: Tensor, key: Tensor, value: Tensor, output: Tensor, log_sum_exp: Tensor, scale: float
) -> tuple[Tensor, Tensor, Tensor]:
    """Scores are [keys, queries] here, so that what is subtracted for each query can be a product's bias."""
    grad_query, grad_key, grad_value = map(_token_major_zeros, (query, key, value))
    key = key.contiguous()
    value = value.contiguous()
    for head, rows in _tiles(query, key):
        queries = query[rows] * (scale * _LOG2_E)
        grad_rows = grad_output[rows].contiguous()
        weights = _linear(key[head], queries, log_sum_exp[rows] * -_LOG2_E).exp2_()
        grad_value[head].add_(_linear(weights, grad_rows.T))
        softmax_term = (grad_rows * output[rows]).sum(1)
        grad_scores = _linear(value[head], grad_rows, -softmax_term).mul_(weights)
        grad_key[head].add_(_linear(grad_scores, queries.T), alpha=1 / _LOG2_E)
        grad_query[rows].add_(_linear(key[head].T, grad_scores.T).T, alpha=scale)
    return grad_query, grad_key, grad_value
