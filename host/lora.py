"""ComfyUI's own adapter loader."""

from typing import Any

import comfy.sd
from torch import Tensor


def apply_adapter(model: Any, tensors: dict[str, Tensor]) -> Any:
    """The MODEL that Load LoRA would give at strength 1."""
    return comfy.sd.load_lora_for_models(model, None, tensors, 1.0, 0.0)[0]
