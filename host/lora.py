"""ComfyUI's own adapter loader."""

from pathlib import Path
from typing import Any

import comfy.sd
import safetensors.torch
from torch import Tensor


def apply_adapter(model: Any, tensors: dict[str, Tensor]) -> Any:
    """The MODEL that Load LoRA would give at strength 1."""
    return comfy.sd.load_lora_for_models(model, None, tensors, 1.0, 0.0)[0]


def apply_file(model: Any, clip: Any, file: Path, strength: float) -> tuple[Any, Any]:
    """Read whole, since Windows cannot delete a checkpoint that is mapped."""
    return comfy.sd.load_lora_for_models(model, clip, safetensors.torch.load(file.read_bytes()), strength, strength)
