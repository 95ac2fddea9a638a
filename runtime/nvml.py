"""Asks NVIDIA's driver how much of a card's memory is free."""

from functools import cache
from typing import Any

import torch


@cache
def _handle(device: torch.device) -> Any:
    """None without the package `nvidia-ml-py`, or for another maker's device."""
    if device.type != "cuda":
        return None
    try:
        import pynvml
    except ImportError:
        return None
    try:
        pynvml.nvmlInit()
        # By UUID, since NVML numbers the cards in another order than CUDA does.
        handle = pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{torch.cuda.get_device_properties(device).uuid}")
        pynvml.nvmlDeviceGetMemoryInfo(handle)  # a card that shares the computer's memory has no such figure
    except pynvml.NVMLError:
        return None
    return handle


def free_bytes(device: torch.device) -> int | None:
    if (handle := _handle(device)) is None:
        return None
    import pynvml

    return int(pynvml.nvmlDeviceGetMemoryInfo(handle).free)
