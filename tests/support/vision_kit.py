"""A pretrained CLIP_VISION: `facebook/dinov2-small` in ComfyUI's own class. Also a custom node.

Load CLIP Vision knows only the large and giant sizes, so this gives that class the small one's shape.
"""

import json
from functools import cache
from pathlib import Path

import comfy.clip_vision
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file

_WEIGHTS = "facebook/dinov2-small", "model.safetensors"


@cache
@torch.inference_mode()
def dinov2(side=112):
    """It sees pictures at this many pixels a side."""
    large = Path(comfy.clip_vision.__file__).with_name("image_encoders") / "dino2_large.json"
    shape = {"hidden_size": 384, "num_attention_heads": 6, "num_hidden_layers": 12}
    vision = comfy.clip_vision.ClipVisionModel(json.loads(large.read_bytes()) | shape)
    missing, _ = vision.load_sd(load_file(hf_hub_download(*_WEIGHTS)))
    assert not missing
    vision.image_size = side
    return vision


class Loader:
    FUNCTION, RETURN_TYPES, CATEGORY = "load", ("CLIP_VISION",), "tests"

    @classmethod
    def INPUT_TYPES(cls):
        return {"required": {}}

    def load(self):
        return (dinov2(),)


NODE_CLASS_MAPPINGS = {"SmallDinov2": Loader}
