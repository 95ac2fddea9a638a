"""NVIDIA GPUs, and AMD GPUs under ROCm, which PyTorch also calls `cuda`."""

import importlib.util
from functools import cache

import torch
import torch.distributed as dist

from .base import Backend


class CUDABackend(Backend):
    has_complex_numbers = True
    fused_adamw_can_skip = True

    def can_compile(self) -> bool:
        return importlib.util.find_spec("triton") is not None

    def process_group_backend(self) -> str:
        return "nccl" if dist.is_nccl_available() else "gloo"  # Windows has no NCCL

    def free_bytes_by_driver(self, device: torch.device) -> int | None:
        handle = _nvml_handle(device)
        if handle is None:
            return None
        import pynvml

        return int(pynvml.nvmlDeviceGetMemoryInfo(handle).free)


@cache
def _nvml_handle(device: torch.device) -> object | None:
    """None without the package `nvidia-ml-py`, or if the GPU is not NVIDIA's."""
    try:
        import pynvml
    except ImportError:
        return None
    try:
        pynvml.nvmlInit()
        # By UUID, since NVML numbers the GPUs in another order than CUDA does.
        uuid = torch.cuda.get_device_properties(device).uuid
        handle = pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{uuid}")
        pynvml.nvmlDeviceGetMemoryInfo(handle)  # fails on a GPU that shares the computer's memory
    except pynvml.NVMLError:
        return None
    return handle
