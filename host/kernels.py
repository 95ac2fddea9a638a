"""Overrides ComfyUI's inference-only kernels with ones that have a backward pass."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

import comfy.cli_args
import comfy.ldm.flux.math
import comfy.ldm.modules.attention as attention
import comfy.model_management as management
import comfy.ops
import comfy_kitchen
import comfy_kitchen.backends.eager as eager_kernels
import comfy_kitchen.backends.eager.rope as eager_rope
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from ..runtime.backends import backend_for
from .rope import QuickRope

type Kernel = Callable[..., object]

# comfy-kitchen's custom ops that some models call also in training. None has a backward pass, but its eager twin does.
_OPS_WITHOUT_BACKWARD = ("adaln", "rms_adaln", "rms_gated_residual", "window_attention")


@contextmanager
def replaced(owner: object, name: str, value: object) -> Iterator[None]:
    """Sets an attribute meanwhile."""
    original = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)


@contextmanager
def differentiable_kernels() -> Iterator[None]:
    """These switches are process-wide, and must stay set through backward."""
    overrides = _overrides()
    with ExitStack() as stack:
        stack.enter_context(replaced(management, "in_training", True))
        if hasattr(comfy.cli_args.args, "disable_comfy_compiler"):  # it replays allocations, also in training
            stack.enter_context(replaced(comfy.cli_args.args, "disable_comfy_compiler", True))
        # The way back searches anew, since a module that is first imported during the run gets the overrides too.
        stack.callback(_rebind, [(override, kernel) for kernel, override in overrides])
        _rebind(overrides)
        for name, override in _op_overrides().items():
            stack.enter_context(replaced(torch.ops.comfy_kitchen, name, override))
        yield


def may_use_cudnn_attention() -> bool:
    """ComfyUI lists it after flash attention, which PyTorch for Windows lacks."""
    return SDPBackend.CUDNN_ATTENTION in getattr(comfy.ops, "SDPA_BACKEND_PRIORITY", ())


@contextmanager
def without_cudnn_attention() -> Iterator[None]:
    """Attention falls to the next kernel, the memory-efficient one."""
    others = [backend for backend in comfy.ops.SDPA_BACKEND_PRIORITY if backend != SDPBackend.CUDNN_ATTENTION]
    # ComfyUI's list holds in its own calls, and PyTorch's in those of a model that calls PyTorch directly.
    with replaced(comfy.ops, "SDPA_BACKEND_PRIORITY", others), sdpa_kernel(others):
        yield


def _overrides() -> list[tuple[Kernel, Kernel]]:
    """Each of ComfyUI's kernels, and what to call instead."""
    # Sage and flash attention have no backward pass. The chunked kinds size their chunks from free memory, so a
    # recomputed block would not repeat itself.
    attentions = {*attention.REGISTERED_ATTENTION_FUNCTIONS.values(), attention.optimized_attention}
    pairs: list[tuple[Kernel, Kernel]] = [(kernel, attention.attention_pytorch) for kernel in attentions]
    for name, eager in vars(eager_rope).items():
        if name.startswith(("apply_rope", "rms_rope")) and hasattr(comfy_kitchen, name):
            fused = getattr(comfy_kitchen, name)
            pairs.append((fused, partial(_by_grad_mode, fused, eager)))
    if backend_for(management.get_torch_device()).has_complex_numbers:
        pairs.append((comfy.ldm.flux.math._apply_rope1, QuickRope()))
    return [(kernel, _wrapped(differentiable)) for kernel, differentiable in pairs]


def _op_overrides() -> dict[str, Kernel]:
    """By name. An op takes the same arguments as its eager twin, which the public function around it need not."""
    ops = torch.ops.comfy_kitchen
    names = [name for name in _OPS_WITHOUT_BACKWARD if hasattr(ops, name)]
    overrides: dict[str, Kernel] = {}
    for name in names:
        overrides[name] = partial(_by_grad_mode, getattr(ops, name), getattr(eager_kernels, name))
        # Importing the compiler asks all that is in `torch.ops` for its overloads, by either name. This has none.
        vars(overrides[name]).update(overloads=list, op_overloads=list)
    return overrides


def _by_grad_mode(fused: Kernel, differentiable: Kernel, *args: object, **kwargs: object) -> object:
    """Previews and validation keep no graph, so they need no backward pass."""
    return (differentiable if torch.is_grad_enabled() else fused)(*args, **kwargs)


def _wrapped(kernel: Kernel) -> Kernel:
    """A new function for each override, so that each can be traced back to the kernel that it replaced."""

    def call(*args: object, preferred_attention: object = None, **kwargs: object) -> object:
        # In newer ComfyUI, a model file can prefer an int8 attention for a layer. That wish is dropped.
        return kernel(*args, **kwargs)

    return call


def _rebind(pairs: Iterable[tuple[Kernel, Kernel]]) -> None:
    """Puts each pair's second in place of its first, in every module.

    Models import kernels by name, and many do not pass on the options that would override them.
    """
    identity = object.__hash__  # `id` would call every audit hook, such as filelock's, for each value
    replacements = {identity(old): new for old, new in pairs}
    for module in list(sys.modules.values()):
        members = getattr(module, "__dict__", {})
        if replacements.keys().isdisjoint(map(identity, members.values())):  # as for all but a few of thousands
            continue
        for name, value in list(members.items()):
            if identity(value) in replacements:
                setattr(module, name, replacements[identity(value)])
