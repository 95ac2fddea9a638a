"""Turns adapters into the tensors of a file that ComfyUI's Load LoRA reads."""

from collections.abc import Mapping

import torch
from torch import Tensor

from .base import Adapter


def export(adapters: Mapping[str, Adapter], dtype: torch.dtype) -> dict[str, Tensor]:
    """Copies on the CPU, under kohya's keys. Alpha stays fp32, since bf16 cannot hold every rank."""
    return {
        f"lora_unet_{path.replace('.', '_')}.{suffix}": tensor.detach().to(
            "cpu", dtype if tensor.ndim else torch.float32, copy=True
        )
        for path, adapter in adapters.items()
        for suffix, tensor in adapter.export().items()
    }
