"""Kernels that are fused on CUDA, but that the stand-in would trace in their plain parts.

Each one here allocates what the real one does, and tells the timeline its work. comfy-kitchen's follow the source of
its CUDA backend.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import standin
import torch
from comfy_kitchen import registry
from comfy_kitchen.constraints import FunctionConstraints
from torch import Tensor

from .work import Work, size_of

_TENSORS_PER_LAUNCH = 36  # of a kernel that takes lists
# With how many times each reads or writes the bytes of its first list.
_LIST_KERNELS = {
    "_foreach_add_.Scalar": 2,
    "_foreach_copy_": 3,
    "_foreach_lerp_.Scalar": 3,
    "_foreach_mul_.Tensor": 2,
    "_foreach_sub_.List": 2,
    "_fused_adamw_": 7,
}
_KITCHEN_LAUNCHES = 3  # what its Python and its checks cost the host, for each call
_FUSED_GROUP = 256
_FUSED_WIDTH = 16384


def _launch(name: str, work: Work) -> None:
    standin.gpu.observer.launch(torch.standin.current_stream(), name, work)  # type: ignore[attr-defined]


def _pointwise(name: str, *tensors: object) -> None:
    _launch(name, Work("pointwise", size_of(tensors)))


def _enter_kitchen() -> None:
    timeline = standin.gpu.observer
    timeline.host_works(_KITCHEN_LAUNCHES * timeline.card.launch_seconds)


def _quantise(x: Tensor, group: int) -> tuple[Tensor, Tensor]:
    """With a group of 0 there is no rotation."""
    if group and (group != _FUSED_GROUP or x.shape[1] > _FUSED_WIDTH):
        x = (x.view(-1, group) @ x.new_empty(group, group)).view(x.shape)
    codes = x.new_empty(x.shape, dtype=torch.int8)
    _launch("quantise", Work("quantising", size_of(x, codes)))
    return codes, x.new_empty(len(x), 1, dtype=torch.float32)


def _int8_linear(
    x: Tensor, weight: Tensor, bias: Tensor | None, convrot: bool, convrot_groupsize: int, **unused: object
) -> Tensor:
    _enter_kitchen()
    weight = weight.contiguous()
    codes, _ = _quantise(x.contiguous(), convrot_groupsize if convrot else 0)
    if bias is not None:
        bias.float()
    y = x.new_empty(len(x), len(weight))
    _launch("int8_linear", Work("products", size_of(codes, weight, y), 2 * len(x) * weight.numel(), "int8"))
    return y


def _quantise_weight(weight: Tensor, group_size: int, **unused: object) -> tuple[Tensor, Tensor]:
    _enter_kitchen()
    return _quantise(weight.contiguous(), group_size)


def _apply_rope1(x: Tensor, freqs_cis: Tensor) -> Tensor:
    _enter_kitchen()
    rotated = torch.empty_like(x)
    _pointwise("apply_rope1", x, freqs_cis, rotated)
    return rotated


class _RMSNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, shape: Sequence[int], weight: Tensor | None = None, eps: float = 0) -> Tensor:
        ctx.save_for_backward(x)
        y = x.new_empty(x.shape)
        _pointwise("rms_norm", x.contiguous(), y)
        return y

    @staticmethod
    def backward(ctx: Any, grad_y: Tensor) -> tuple[Tensor | None, ...]:
        (x,) = ctx.saved_tensors
        grad_x = x.new_empty(x.shape)
        _pointwise("rms_norm_backward", grad_y.contiguous(), x.contiguous(), grad_x)
        return grad_x, None, None, None


def _silu_backward(grad_y: Tensor, x: Tensor) -> Tensor:
    return torch.ops.aten.gelu_backward(grad_y, x)  # the same work


def _on_lists(name: str, passes: int, tensors: Sequence[Tensor], *unused: object, **options: object) -> None:
    launches = math.ceil(len(tensors) / _TENSORS_PER_LAUNCH)
    for _ in range(launches):
        _launch(name, Work("pointwise", passes * size_of(tensors) / launches))


def _foreach_norm(tensors: Sequence[Tensor], *unused: object) -> list[Tensor]:
    _on_lists("_foreach_norm", 1, tensors)
    return list(tensors[0].new_empty(len(tensors)).unbind())


@contextmanager
def cuda_kernels() -> Iterator[None]:
    kitchen: dict[str, Callable[..., object]] = {
        "int8_linear": _int8_linear,
        "quantize_int8_convrot_weight": _quantise_weight,
        "apply_rope1": _apply_rope1,
    }
    stock_choice = registry.get_capable_backend

    def choose(function: str, arguments: dict[str, object] | None = None) -> str:
        on_standin = any(getattr(value, "is_standin", False) for value in (arguments or {}).values())
        return "modelled" if on_standin and function in kitchen else stock_choice(function, arguments)

    registry.register("modelled", SimpleNamespace(**kitchen), dict.fromkeys(kitchen, FunctionConstraints()))
    with (
        torch.library._scoped_library("aten", "IMPL") as library,
        patch.object(registry, "get_capable_backend", choose),
    ):
        for key in ("PrivateUse1", "AutogradPrivateUse1"):
            library.impl("rms_norm", _RMSNorm.apply, key)
        library.impl("silu_backward", _silu_backward, "PrivateUse1")
        library.impl("_foreach_norm.Scalar", _foreach_norm, "PrivateUse1", allow_override=True)
        for name, count in _LIST_KERNELS.items():
            library.impl(name, partial(_on_lists, name, count), "PrivateUse1", allow_override=True)
        yield
