"""The practice model's MODEL, CLIP and VAE, built from ComfyUI's own classes."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import comfy.latent_formats
import comfy.model_management as management
import comfy.model_patcher
import comfy.sd
import comfy.sd1_clip
import comfy.supported_models
import comfy.supported_models_base
import comfy.utils
import folder_paths
import torch
from torch import Tensor

from .interfaces import require

STRIDE = 4
TEXT_WIDTH = 64
TOKENS = 12
# CLIP's 49,408 tokens share this many embeddings by remainder. A full table would fill the file.
TOKEN_ROWS = 2053
TOKEN_TABLE = "text_model.embeddings.token_embedding.weight"

_VAE = {
    "embed_dim": 4,
    "ddconfig": {
        "double_z": True,
        "z_channels": 4,
        "resolution": 64,
        "in_channels": 3,
        "out_ch": 3,
        "ch": 32,
        "ch_mult": [1, 1, 2],
        "num_res_blocks": 1,
        "attn_resolutions": [],
    },
}
_TEXT = {
    "hidden_size": TEXT_WIDTH,
    "intermediate_size": 128,
    "num_attention_heads": 2,
    "num_hidden_layers": 2,
    "max_position_embeddings": TOKENS,
}
_FLUX = {
    "image_model": "flux",
    "in_channels": 4,
    "out_channels": 4,
    "patch_size": 2,
    "hidden_size": 128,
    "num_heads": 4,
    "axes_dim": [4, 14, 14],
    "theta": 100,
    "mlp_ratio": 4.0,
    "depth": 2,
    "depth_single_blocks": 4,
    "context_in_dim": TEXT_WIDTH,
    "vec_in_dim": None,
    "qkv_bias": True,
    "guidance_embed": False,
    "txt_ids_dims": [],
}


class _Latent(comfy.latent_formats.LatentFormat):
    spacial_downscale_ratio = STRIDE


class Practice(comfy.supported_models.FluxSchnell):
    latent_format = _Latent
    sampling_settings = {"multiplier": 1.0, "shift": 2.0}  # noqa: RUF012


@dataclass(frozen=True)
class PracticeModel:
    model: Any
    clip: Any
    vae: Any


def build(weights: dict[str, Tensor]) -> PracticeModel:
    """The three parts with these weights. Pretraining passes none, and fills them itself."""

    require("practice")

    def part(prefix: str) -> dict[str, Tensor]:
        return {key.removeprefix(prefix): value for key, value in weights.items() if key.startswith(prefix)}

    config = Practice(_FLUX)
    config.set_inference_dtype(torch.float32, None)
    model = comfy.model_patcher.ModelPatcher(
        config.get_model({}).load_model_weights(part("model.")),
        management.get_torch_device(),
        management.unet_offload_device(),
    )

    clip = comfy.sd.CLIP(
        comfy.supported_models_base.ClipTarget(comfy.sd1_clip.SD1Tokenizer, comfy.sd1_clip.SD1ClipModel),
        embedding_directory=folder_paths.get_folder_paths("embeddings"),
        tokenizer_data={"clip_l_max_length": TOKENS},
        model_options={"clip_l_model_config": _TEXT, "dtype": torch.float32},
        disable_dynamic=True,
    )
    if text := part("clip."):
        tokens = len(clip.cond_stage_model.clip_l.transformer.get_parameter(TOKEN_TABLE))
        clip.load_sd(text | {TOKEN_TABLE: text[TOKEN_TABLE][torch.arange(tokens) % TOKEN_ROWS]})

    vae = comfy.sd.VAE(part("vae."), config={"params": _VAE}, dtype=torch.float32)
    vae.downscale_ratio = vae.upscale_ratio = STRIDE
    for module in vae.first_stage_model.modules():
        if isinstance(module, torch.nn.GroupNorm):  # at this width each group is one channel, which erases colour
            vars(module)["forward"] = torch.clone
    return PracticeModel(model, clip, vae)


def load(file: Path) -> PracticeModel:
    return build({key: value.float() for key, value in comfy.utils.load_torch_file(str(file)).items()})
