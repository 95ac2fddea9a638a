"""Applies an adapter to a MODEL and a CLIP with ComfyUI's own loader."""

import comfy.sd
from torch import Tensor

from ...adapters.export import AdapterFile
from ..encoding.text import with_token
from ..protocols import CLIP, ModelPatcher


def apply(
    model: ModelPatcher,
    clip: CLIP | None,
    tensors: dict[str, Tensor],
    embedding: AdapterFile | None = None,
    strength: float = 1,
) -> tuple[ModelPatcher, CLIP | None]:
    """What Load LoRA would give. With an `embedding`, the CLIP also reads the trigger word as that trained token."""
    model, clip = comfy.sd.load_lora_for_models(model, clip, tensors, strength, strength)
    if clip and embedding:
        clip = with_token(clip, embedding.metadata["trigger"], embedding.tensors)
    return model, clip
