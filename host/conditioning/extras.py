"""The entries of a CONDITIONING in which ComfyUI's nodes put what a model is given."""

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
