"""RoPE with a quick backward pass, in place of the plain one that ComfyUI uses in training."""

from collections.abc import Callable
from typing import Any

import comfy_kitchen
import torch
from torch import Tensor

type Rope = Callable[[Tensor, Tensor], Tensor]


class QuickRope:
    """x is [batch, heads or tokens, tokens or heads, dim], and rotations [..., dim / 2, 2, 2]."""

    def __init__(self) -> None:
        self._fused: dict[object, Rope | None] = {}

    def __call__(self, x: Tensor, rotations: Tensor) -> Tensor:
        if x.shape[2] != 1:
            rotations = rotations[:, :, : x.shape[2]]
        if torch.compiler.is_compiling():
            return _plain_rope(x, rotations)  # which the compiler fuses
        kernel = None if rotations.requires_grad else self._fused_kernel(x, rotations)
        return _FusedRope.apply(x, rotations, kernel) if kernel else _complex_rope(x, rotations)

    def _fused_kernel(self, x: Tensor, rotations: Tensor) -> Rope | None:
        """comfy-kitchen's, if it has one for tensors like these."""
        kind = x.device, x.dtype, x.ndim, x.shape[-1], rotations.dtype, rotations.ndim
        if kind not in self._fused:
            registry = comfy_kitchen.registry
            backend = registry.get_capable_backend("apply_rope1", {"x": x, "freqs_cis": rotations})
            self._fused[kind] = None if backend == "eager" else registry.get_implementation("apply_rope1", backend)
        return self._fused[kind]


class _FusedRope(torch.autograd.Function):
    """The backward pass is the same kernel, with each 2x2 matrix transposed."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, rotations: Tensor, kernel: Rope) -> Tensor:
        ctx.save_for_backward(rotations)
        ctx.kernel = kernel
        return kernel(x, rotations)

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor, None, None]:
        (rotations,) = ctx.saved_tensors
        return ctx.kernel(grad_output, rotations.mT.contiguous()), None, None


def _complex_rope(x: Tensor, rotations: Tensor) -> Tensor:
    """One complex product, which is several times faster in both passes than 2x2 matrices."""
    pairs = torch.view_as_complex(x.float().contiguous().unflatten(-1, (-1, 2)))
    turns = torch.complex(rotations[..., 0, 0].float(), rotations[..., 1, 0].float())
    return torch.view_as_real(pairs * turns).flatten(-2).to(x.dtype)


def _plain_rope(x: Tensor, rotations: Tensor) -> Tensor:
    cos = rotations[..., 0, 0]
    sin = rotations[..., 1, 0]
    real, imaginary = x.float().unflatten(-1, (-1, 2)).unbind(-1)
    return torch.stack([real * cos - imaginary * sin, real * sin + imaginary * cos], -1).flatten(-2).to(x.dtype)
