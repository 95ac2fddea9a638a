"""ComfyUI's own adapter loader."""

from typing import Any

import comfy.sd
from torch import Tensor

from ...adapters.export import AdapterFile
from ..encoding.text import with_token


def apply(
    model: Any, clip: Any, tensors: dict[str, Tensor], embedding: AdapterFile | None = None, strength: float = 1
) -> tuple[Any, Any]:
    """What Load LoRA would give. With a trained token, the CLIP also reads the trigger word as that."""
    model, clip = comfy.sd.load_lora_for_models(model, clip, tensors, strength, strength)
    return model, with_token(clip, embedding.metadata["trigger"], embedding.tensors) if clip and embedding else clip
