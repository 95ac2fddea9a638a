"""Swaps ComfyUI's inference-only kernels for ones that have a backward pass."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import comfy.cli_args
import comfy.ldm.flux.math
import comfy.ldm.modules.attention as attention
import comfy.model_management as management
import comfy_kitchen
import comfy_kitchen.backends.eager.rope as eager_rope
import torch
from torch import Tensor


@contextmanager
def replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    original = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)


def _rotate_pairs(x: Tensor, rotations: Tensor) -> Tensor:
    """RoPE as one complex product, which is several times faster in both passes than by 2x2 matrices.

    x is [batch, heads or tokens, tokens or heads, dim]; rotations is [..., dim / 2, 2, 2].
    """
    if x.shape[2] != 1:
        rotations = rotations[:, :, : x.shape[2]]
    if torch.compiler.is_compiling():  # it has no complex numbers, and fuses the plain form
        (first, second), cos, sin = (
            x.float().unflatten(-1, (-1, 2)).unbind(-1),
            rotations[..., 0, 0],
            rotations[..., 1, 0],
        )
        return torch.stack([first * cos - second * sin, first * sin + second * cos], -1).flatten(-2).to(x.dtype)
    turns = torch.complex(rotations[..., 0, 0].float(), rotations[..., 1, 0].float())
    pairs = torch.view_as_complex(x.float().contiguous().unflatten(-1, (-1, 2)))
    return torch.view_as_real(pairs * turns).flatten(-2).to(x.dtype)


def _twins() -> dict[int, Any]:
    """What to call instead of each kernel, by the kernel's id."""
    # Sage and flash attention have no backward pass. The chunked kinds size their chunks from free
    # memory, so a recomputed block would not repeat itself.
    others = (*attention.REGISTERED_ATTENTION_FUNCTIONS.values(), attention.optimized_attention)
    pytorch = attention.attention_pytorch

    def attend(*args: Any, preferred_attention: Any = None, **kwargs: Any) -> Tensor:
        """In newer ComfyUI, a model file can prefer an int8 attention for a layer."""
        return pytorch(*args, **kwargs)

    twins: dict[int, Any] = {id(kernel): attend for kernel in others}
    for name, twin in vars(eager_rope).items():
        if name.startswith(("apply_rope", "rms_rope")) and hasattr(comfy_kitchen, name):
            twins[id(getattr(comfy_kitchen, name))] = twin
    if management.get_torch_device().type in ("cpu", "cuda"):  # elsewhere complex support is partial
        twins[id(comfy.ldm.flux.math._apply_rope1)] = _rotate_pairs
    return twins


@contextmanager
def differentiable_kernels() -> Iterator[None]:
    """These switches are process-wide, and must stay set through backward."""
    twins = _twins()
    with ExitStack() as stack:
        stack.enter_context(replaced(management, "in_training", True))
        if hasattr(comfy.cli_args.args, "disable_comfy_compiler"):  # it replays allocations, also in training
            stack.enter_context(replaced(comfy.cli_args.args, "disable_comfy_compiler", True))
        # Models import kernels by name, and many do not pass on the options that would override them.
        for module in list(sys.modules.values()):
            for name, value in list(getattr(module, "__dict__", {}).items()):
                if id(value) in twins:
                    stack.enter_context(replaced(module, name, twins[id(value)]))
        yield
