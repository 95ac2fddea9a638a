"""One way to watch the stand-in device and a CUDA gpu."""

import contextlib
import gc
from unittest.mock import patch

import standin
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint


class Watched:
    def __init__(self, device):
        self.device, self.runtime = device, torch.get_device_module(device)
        self.start = self.runtime.memory_allocated(device)

    def held(self):
        return self.runtime.memory_allocated(self.device) - self.start

    def peak(self):
        """Since the last call, or the planner's."""
        peak = self.runtime.max_memory_allocated(self.device) - self.start
        self.runtime.reset_peak_memory_stats(self.device)
        return peak


class Downloads(TorchDispatchMode):
    """Notes every tensor that goes from the device to the host."""

    def __init__(self):
        super().__init__()
        self.tensors = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        if isinstance(result, torch.Tensor) and result.is_cpu:
            self.tensors += [
                (t.dtype, t.shape) for t in tree_leaves(args) if isinstance(t, torch.Tensor) and not t.is_cpu
            ]
        return result


@contextlib.contextmanager
def _standin(**settings):
    with standin.plugged_in(**settings), patch("comfy.model_management.EXTRA_RESERVED_VRAM", 0):
        yield Watched(torch.device("standin", 0))


@contextlib.contextmanager
def _cuda():
    import comfy.model_management

    weight = torch.ones(8, 8, device="cuda", requires_grad=True)
    # cuBLAS keeps its workspaces for good, and has them for each thread: recomputation is in the backward pass's.
    checkpoint(torch.nn.functional.linear, weight, weight, weight[0], use_reentrant=True).sum().backward()
    comfy.model_management.unload_all_models()  # what earlier tests left would be freed during this one
    gc.collect()
    with (
        torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False),
        patch("comfy.model_management.should_use_bf16", return_value=False),
        patch("comfy.model_management.should_use_fp16", return_value=False),
    ):
        yield Watched(torch.device("cuda", 0))


KINDS = {"standin": _standin, "cuda": _cuda}
