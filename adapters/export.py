"""Turns adapters into the tensors of a file that ComfyUI's Load LoRA reads."""

from collections.abc import Mapping
from dataclasses import dataclass

import safetensors.torch
import torch
from torch import Tensor

from .base import Adapter


@dataclass(frozen=True)
class AdapterFile:
    tensors: dict[str, Tensor]
    metadata: dict[str, str]

    def content(self) -> bytes:
        return safetensors.torch.save(self.tensors, self.metadata)


def export(adapters: Mapping[str, Adapter], dtype: torch.dtype) -> dict[str, Tensor]:
    """Copies on the CPU, under kohya's keys. Alpha stays fp32, since bf16 cannot hold every rank."""
    return {
        f"lora_unet_{path.replace('.', '_')}.{suffix}": tensor.detach().to(
            "cpu", dtype if tensor.ndim else torch.float32, copy=True
        )
        for path, adapter in adapters.items()
        for suffix, tensor in adapter.export().items()
    }
