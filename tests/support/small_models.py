"""A custom node for a test server: small models where ComfyUI's loaders take only full-size files."""

from pathlib import Path

import encoders
import torch
import zoo


def install(base, module="small_models"):
    """Has a server with this base folder load the nodes of a module of the tests."""
    (base / "custom_nodes").mkdir(exist_ok=True)
    lines = f"import sys\nsys.path.append({str(Path(__file__).parent)!r})\nfrom {module} import NODE_CLASS_MAPPINGS"
    (base / f"custom_nodes/graft_{module}.py").write_text(lines, "utf-8")


class SmallModel:
    FUNCTION, RETURN_TYPES, CATEGORY = "load", ("MODEL", "CLIP", "VAE"), "tests"

    @classmethod
    def INPUT_TYPES(cls):
        optional = {"dtype": (["float32", "float8_e4m3fn"],), "seed": ("INT",)}
        return {"required": {"family": (list(zoo.FAMILIES),)}, "optional": optional}

    def load(self, family, dtype="float32", seed=0):
        """The text encoder is a small T5, but for the UNets and for Qwen-Image, whose own sees pictures."""
        shape, width = zoo.FAMILIES[family].latent, zoo.CLIP_WIDTH
        sizes = {
            "flux": {"vec_in_dim": width},
            "sd15": {"context_dim": 2 * width},
            "sdxl": {"context_dim": 2 * width, "adm_in_channels": width + 6 * 256},
            "qwen_image": {"joint_attention_dim": encoders.WIDTH},
        }
        if family == "qwen_image":
            clip = encoders.qwen_image_clip()
        else:
            clip = zoo.sdxl_clip() if family.startswith("sd") else zoo.flux_clip(zoo.FAMILIES[family].text)
        return (
            zoo.build(family, seed, dtype=getattr(torch, dtype), **sizes.get(family, {})),
            clip,
            zoo.wan_vae() if len(shape) == 4 else zoo.taesd(shape[0]),
        )


class SmallCaptioner:
    FUNCTION, RETURN_TYPES, CATEGORY = "load", ("CLIP",), "tests"

    @classmethod
    def INPUT_TYPES(cls):
        return {"required": {}}

    def load(self):
        return (encoders.small_captioner(),)


class SmallRemover:
    """For ComfyUI's Remove Background. Its subject is whatever is redder than the picture's mean."""

    FUNCTION, RETURN_TYPES, CATEGORY = "load", ("BACKGROUND_REMOVAL",), "tests"

    @classmethod
    def INPUT_TYPES(cls):
        return {"required": {}}

    def load(self):
        return (self,)

    def encode_image(self, image):
        redness = image[..., 0] - image[..., 2]
        return (redness > redness.mean()).float()


NODE_CLASS_MAPPINGS = {node.__name__: node for node in (SmallModel, SmallCaptioner, SmallRemover)}
