"""The device that ComfyUI runs on, and the dtype that is best there."""

from collections.abc import Iterator
from contextlib import contextmanager

import comfy.model_management as management
import torch

from ..runtime.backends import backend_for
from .kernels import differentiable_kernels, replaced
from .protocols import DiffusionModel


def compute_dtype(view: DiffusionModel, device: torch.device) -> torch.dtype:
    """The dtype that the user generates in, which ComfyUI chose for this GPU, but bf16 where fp16 gains nothing."""
    if not backend_for(device).is_accelerator:
        return torch.float32
    dtype = view.get_dtype_inference()
    config = view.model_config
    weights_are_cast_anyway = view.get_dtype() != torch.float16 or config.quant_config is not None
    has_bf16 = torch.bfloat16 in config.supported_inference_dtypes and management.should_use_bf16(device)
    if dtype == torch.float16 and weights_are_cast_anyway and has_bf16:
        return torch.bfloat16
    return dtype


def upload(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Copies to the device without waiting for its earlier work, where that is safe."""
    non_blocking = backend_for(device).is_accelerator and management.device_supports_non_blocking(device)
    return tensor.to(device, non_blocking=non_blocking)


def free_bytes(device: torch.device) -> int:
    """Free memory, less what ComfyUI leaves to the desktop, which `--reserve-vram` sets."""
    empty_cache(device)
    module = torch.get_device_module(device)
    if hasattr(module, "mem_get_info"):
        free, _ = module.mem_get_info(device)
    else:
        free = management.get_free_memory(device)
    free = int(free - management.extra_reserved_memory())
    by_driver = free_bytes_by_driver(device)
    return free if by_driver is None else min(free, by_driver)


def free_bytes_by_driver(device: torch.device) -> int | None:
    """As `free_bytes`, but quick, and None if the driver cannot say. On Windows, only this counts other programs."""
    free = backend_for(device).free_bytes_by_driver(device)
    return None if free is None else int(free - management.extra_reserved_memory())


def describe(device: torch.device) -> str:
    """With the GPU's name and its allocator."""
    return str(management.get_torch_device_name(device))


def model_name(device: torch.device) -> str:
    """What tells this device's speed apart from others'."""
    module = torch.get_device_module(device)
    if hasattr(module, "get_device_name"):
        return str(module.get_device_name(device))
    return f"{device.type}, {type(backend_for(device)).__name__}, {torch.get_num_threads()} threads"


def is_out_of_memory(error: BaseException) -> bool:
    return bool(management.is_oom(error))


def empty_cache(device: torch.device) -> None:
    with management.cuda_device_context(device):
        management.soft_empty_cache()


@contextmanager
def training_mode(device: torch.device) -> Iterator[None]:
    """Sets every switch of the thread and the process that training needs, and puts each back on the way out."""
    with (
        torch.inference_mode(False),
        torch.enable_grad(),
        management.cuda_device_context(device),
        replaced(torch.backends.cuda.matmul, "allow_fp16_accumulation", False),  # which `--fast` turns on
        differentiable_kernels(),
        backend_for(device).kernel_overrides(),
    ):
        yield
