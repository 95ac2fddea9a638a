"""The entries of a CONDITIONING in which ComfyUI's nodes put what a model is given."""

from collections.abc import Mapping

import comfy.clip_vision

from ...runtime.tree import tensors_in

POOLED = "pooled_output"  # of the caption. Some models read nothing else of it.
_MASKS = ("attention_mask", "concat_mask", "vace_mask")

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


def may_hold_the_caption(extras: Mapping[str, object]) -> bool:
    """Whether there are other tensors than these, such as token ids, that a model may read for the embedding."""
    return any(tensors_in(value) for key, value in extras.items() if key not in {POOLED, *_MASKS, *GIVEN_EXTRAS})


def is_vision_output(value: object) -> bool:
    return isinstance(value, comfy.clip_vision.Output)
