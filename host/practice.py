"""The practice model's MODEL, CLIP and VAE, built from ComfyUI's own classes."""

from dataclasses import dataclass
from pathlib import Path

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
from .protocols import CLIP, VAE, ModelPatcher

STRIDE = 4  # pixels per latent position, along one side
TEXT_WIDTH = 64
TOKENS = 12  # in a prompt
# CLIP's 49,408 tokens share this many embeddings by remainder. A full table would fill the file.
TOKEN_ROWS = 2053
TOKEN_TABLE = "text_model.embeddings.token_embedding.weight"

_VAE_CONFIG = {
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
_TEXT_CONFIG = {
    "hidden_size": TEXT_WIDTH,
    "intermediate_size": 128,
    "num_attention_heads": 2,
    "num_hidden_layers": 2,
    "max_position_embeddings": TOKENS,
}
_FLUX_CONFIG = {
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


class _LatentFormat(comfy.latent_formats.LatentFormat):
    spacial_downscale_ratio = STRIDE


class Practice(comfy.supported_models.FluxSchnell):
    """The model's family. ComfyUI names a family by its class, so runs and adapter files hold this name: keep it."""

    latent_format = _LatentFormat
    sampling_settings = {"multiplier": 1.0, "shift": 2.0}  # noqa: RUF012


@dataclass(frozen=True)
class PracticeModel:
    model: ModelPatcher
    clip: CLIP
    vae: VAE


def load(file: Path) -> PracticeModel:
    weights = comfy.utils.load_torch_file(str(file))
    return build({key: value.float() for key, value in weights.items()})


def build(weights: dict[str, Tensor]) -> PracticeModel:
    """The three parts, each with the weights under its prefix. Pretraining passes none, and initialises them itself."""
    require("practice")
    return PracticeModel(
        model=_build_model(_under("model.", weights)),
        clip=_build_clip(_under("clip.", weights)),
        vae=_build_vae(_under("vae.", weights)),
    )


def _under(prefix: str, weights: dict[str, Tensor]) -> dict[str, Tensor]:
    return {key.removeprefix(prefix): value for key, value in weights.items() if key.startswith(prefix)}


def _build_model(weights: dict[str, Tensor]) -> ModelPatcher:
    config = Practice(_FLUX_CONFIG)
    config.set_inference_dtype(torch.float32, None)
    model = config.get_model({}).load_model_weights(weights)
    return comfy.model_patcher.ModelPatcher(model, management.get_torch_device(), management.unet_offload_device())


def _build_clip(weights: dict[str, Tensor]) -> CLIP:
    clip = comfy.sd.CLIP(
        comfy.supported_models_base.ClipTarget(comfy.sd1_clip.SD1Tokenizer, comfy.sd1_clip.SD1ClipModel),
        embedding_directory=folder_paths.get_folder_paths("embeddings"),
        tokenizer_data={"clip_l_max_length": TOKENS},
        model_options={"clip_l_model_config": _TEXT_CONFIG, "dtype": torch.float32},
        disable_dynamic=True,
    )
    if weights:
        vocabulary_size = len(clip.cond_stage_model.clip_l.transformer.get_parameter(TOKEN_TABLE))
        clip.load_sd(weights | {TOKEN_TABLE: full_token_table(weights[TOKEN_TABLE], vocabulary_size)})
    return clip


def full_token_table(rows: Tensor, vocabulary_size: int) -> Tensor:
    """Repeat the stored [TOKEN_ROWS, width] embeddings to [vocabulary_size, width]."""
    return rows[torch.arange(vocabulary_size) % TOKEN_ROWS]


def _build_vae(weights: dict[str, Tensor]) -> VAE:
    vae = comfy.sd.VAE(weights, config={"params": _VAE_CONFIG}, dtype=torch.float32)
    vae.downscale_ratio = STRIDE
    vae.upscale_ratio = STRIDE
    # At this width each group is one channel, and normalising that would erase colour. So the norms are turned off.
    for module in vae.first_stage_model.modules():
        if isinstance(module, torch.nn.GroupNorm):
            vars(module)["forward"] = torch.clone
    return vae
