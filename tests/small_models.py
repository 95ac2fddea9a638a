"""A custom node for a test server: small models where ComfyUI's loaders take only full-size files."""

import torch
import zoo


class SmallFlux:
    FUNCTION, RETURN_TYPES, CATEGORY = "load", ("MODEL", "CLIP", "VAE"), "tests"

    @classmethod
    def INPUT_TYPES(cls):
        return {"required": {"dtype": (["float32", "float8_e4m3fn"],)}}

    def load(self, dtype):
        return zoo.build("flux", dtype=getattr(torch, dtype), vec_in_dim=zoo.CLIP_WIDTH), zoo.flux_clip(), zoo.taesd(16)


NODE_CLASS_MAPPINGS = {"SmallFlux": SmallFlux}
