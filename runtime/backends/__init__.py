"""All that is particular to one kind of processor. The rest of Graft asks `backend_for`, and never a device's type."""

import torch

from . import amd_cpu
from .base import Backend
from .cpu import CPUBackend
from .cuda import CUDABackend
from .mps import MPSBackend
from .xpu import XPUBackend

__all__ = ["Backend", "backend_for"]

_BACKENDS = {"cpu": CPUBackend(), "cuda": CUDABackend(), "mps": MPSBackend(), "xpu": XPUBackend()}
_AMD_CPU = amd_cpu.AMDCPUBackend()
_ANY_OTHER = Backend()


def backend_for(device: torch.device) -> Backend:
    kind = device.type
    if kind == "cpu" and amd_cpu.ENABLED:
        return _AMD_CPU
    return _BACKENDS.get(kind, _ANY_OTHER)
