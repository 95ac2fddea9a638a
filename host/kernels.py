"""Swaps ComfyUI's inference-only kernels for ones that have a backward pass."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import comfy.cli_args
import comfy.ldm.flux.math
import comfy.ldm.modules.attention as attention
import comfy.model_management as management
import comfy.ops
import comfy_kitchen
import comfy_kitchen.backends.eager.rope as eager_rope
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel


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


def _twin(kernel: Callable[..., Any]) -> Callable[..., Any]:
    """A function of its own for each kernel that is replaced, so that the kernel can be told from it afterwards."""

    def call(*args: Any, preferred_attention: Any = None, **kwargs: Any) -> Any:
        # In newer ComfyUI, a model file can prefer an int8 attention for a layer.
        return kernel(*args, **kwargs)

    return call


def _twins() -> list[tuple[Any, Any]]:
    """Each kernel, and what to call instead."""
    # Sage and flash attention have no backward pass. The chunked kinds size their chunks from free
    # memory, so a recomputed block would not repeat itself.
    attentions = {*attention.REGISTERED_ATTENTION_FUNCTIONS.values(), attention.optimized_attention}
    pairs = [(kernel, attention.attention_pytorch) for kernel in attentions]
    for name, eager in vars(eager_rope).items():
        if name.startswith(("apply_rope", "rms_rope")) and hasattr(comfy_kitchen, name):
            pairs.append((getattr(comfy_kitchen, name), eager))
    if management.get_torch_device().type in ("cpu", "cuda"):  # elsewhere complex support is partial
        pairs.append((comfy.ldm.flux.math._apply_rope1, _rotate_pairs))
    return [(kernel, _twin(differentiable)) for kernel, differentiable in pairs]


def _rebind(pairs: Iterable[tuple[Any, Any]]) -> None:
    """Put each pair's second in place of its first, in every module.

    Models import kernels by name, and many do not pass on the options that would override them.
    """
    replacements = {id(old): new for old, new in pairs}
    for module in list(sys.modules.values()):
        for name, value in list(getattr(module, "__dict__", {}).items()):
            if id(value) in replacements:
                setattr(module, name, replacements[id(value)])


@contextmanager
def differentiable_kernels() -> Iterator[None]:
    """These switches are process-wide, and must stay set through backward."""
    twins = _twins()
    with ExitStack() as stack:
        stack.enter_context(replaced(management, "in_training", True))
        if hasattr(comfy.cli_args.args, "disable_comfy_compiler"):  # it replays allocations, also in training
            stack.enter_context(replaced(comfy.cli_args.args, "disable_comfy_compiler", True))
        # Searched anew, since a module that is first imported during the run takes the twins too.
        stack.callback(_rebind, [(twin, kernel) for kernel, twin in twins])
        _rebind(twins)
        yield


def may_use_cudnn_attention() -> bool:
    """ComfyUI lists it after flash attention, which PyTorch for Windows lacks."""
    return SDPBackend.CUDNN_ATTENTION in getattr(comfy.ops, "SDPA_BACKEND_PRIORITY", ())


@contextmanager
def without_cudnn_attention() -> Iterator[None]:
    """Attention falls to the next kernel, the memory-efficient one."""
    others = [kind for kind in comfy.ops.SDPA_BACKEND_PRIORITY if kind != SDPBackend.CUDNN_ATTENTION]
    # ComfyUI's list holds in its own calls, and PyTorch's in those of a model that calls PyTorch directly.
    with replaced(comfy.ops, "SDPA_BACKEND_PRIORITY", others), sdpa_kernel(others):
        yield
