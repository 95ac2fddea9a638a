"""The entries of a CONDITIONING in which ComfyUI's nodes put what a model is given."""

from collections.abc import Mapping

import comfy.clip_vision

POOLED = "pooled_output"  # of the caption. Some models read nothing else of it.

# Each with its name in a message. Nodes for new models mostly use the same keys.
GIVEN_EXTRAS = {
    "reference_latents": "control picture",
    "minimax_refs": "control picture",
    "minimax_keyframes": "first or last frame",
    "concat_latent_image": "control or first frame",
    "vace_frames": "control video",
    "clip_vision_output": "CLIP vision output",
    "conditioning_lyrics": "lyrics",
}


def has_token_ids(extras: Mapping[str, object]) -> bool:
    return any(key.endswith("_ids") for key in extras)


def is_vision_output(value: object) -> bool:
    return isinstance(value, comfy.clip_vision.Output)
