"""The device that ComfyUI runs on, and the dtype that is best there."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import comfy.model_management as management
import torch

from ..runtime import nvml
from .kernels import differentiable_kernels, replaced


def compute_dtype(view: Any, device: torch.device) -> torch.dtype:
    """What the user generates in, which ComfyUI chose for this card, but bf16 where fp16 gains nothing."""
    if device.type == "cpu":
        return torch.float32
    dtype = view.get_dtype_inference()
    cast_anyway = view.get_dtype() != torch.float16 or view.model_config.quant_config is not None
    has_bf16 = torch.bfloat16 in view.model_config.supported_inference_dtypes and management.should_use_bf16(device)
    return torch.bfloat16 if dtype == torch.float16 and cast_anyway and has_bf16 else dtype


def upload(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Without waiting for the device's earlier work, where that is safe."""
    return tensor.to(device, non_blocking=device.type != "cpu" and management.device_supports_non_blocking(device))


def free_bytes(device: torch.device) -> int:
    """Less what ComfyUI leaves to the desktop, which `--reserve-vram` sets."""
    empty_cache(device)
    runtime = torch.get_device_module(device)
    free = runtime.mem_get_info(device)[0] if hasattr(runtime, "mem_get_info") else management.get_free_memory(device)
    free, shared = int(free - management.extra_reserved_memory()), free_beside_other_programs(device)
    return free if shared is None else min(free, shared)


def free_beside_other_programs(device: torch.device) -> int | None:
    """As `free_bytes`, but from NVIDIA's driver, and quick. On Windows, CUDA's own figure leaves other programs out."""
    free = nvml.free_bytes(device)
    return None if free is None else int(free - management.extra_reserved_memory())


def describe(device: torch.device) -> str:
    """With the card's name and its allocator."""
    return str(management.get_torch_device_name(device))


def is_out_of_memory(error: BaseException) -> bool:
    return bool(management.is_oom(error))


def empty_cache(device: torch.device) -> None:
    with management.cuda_device_context(device):
        management.soft_empty_cache()


@contextmanager
def training_mode(device: torch.device) -> Iterator[None]:
    """Every switch of the thread and the process that training needs, put back on the way out."""
    with (
        torch.inference_mode(False),
        torch.enable_grad(),
        management.cuda_device_context(device),
        replaced(torch.backends.cuda.matmul, "allow_fp16_accumulation", False),
        differentiable_kernels(),
    ):
        yield
