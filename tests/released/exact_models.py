"""Tiny models whose weights are the same bits on every machine.

A run's identity holds digests of its models, and the last bits of `torch.randn` depend on the processor.
Released runs were trained on these very weights, so nothing here may change them.
"""

import hashlib
import math

import comfy.ldm.wan.vae
import comfy.model_management as management
import comfy.model_patcher
import comfy.sd
import comfy.sd1_clip
import comfy.supported_models
import comfy.supported_models_base
import folder_paths
import torch

TOKENS = 12
CLIP = {
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_attention_heads": 2,
    "num_hidden_layers": 1,
    "max_position_embeddings": TOKENS,
}
WAN = {"dim": 32, "num_heads": 2, "num_layers": 2, "ffn_dim": 64, "freq_dim": 32, "text_dim": 64}
WAN_VAE = {
    "dim": 4,
    "z_dim": 16,
    "dim_mult": [1, 2, 4, 4],
    "num_res_blocks": 2,
    "attn_scales": [],
    "temperal_downsample": [False, True, True],
}


def fill(network):
    """Each value is a byte of a hash over a power of two, so nothing is rounded."""
    for name, parameter in network.named_parameters():
        content = hashlib.shake_128(name.encode()).digest(parameter.numel())
        noise = torch.frombuffer(bytearray(content), dtype=torch.int8).view(parameter.shape) / 128
        if name.endswith("gamma") or (name.endswith("weight") and parameter.ndim == 1):
            parameter.copy_(1 + noise / 8)
        else:
            fan_in = math.prod(parameter.shape[1:])
            parameter.copy_(noise / 2 ** (fan_in.bit_length() // 2))


def clip():
    made = comfy.sd.CLIP(
        comfy.supported_models_base.ClipTarget(comfy.sd1_clip.SD1Tokenizer, comfy.sd1_clip.SD1ClipModel),
        embedding_directory=folder_paths.get_folder_paths("embeddings"),
        tokenizer_data={"clip_l_max_length": TOKENS},
        model_options={"clip_l_model_config": CLIP, "dtype": torch.float32},
        disable_dynamic=True,
    )
    fill(made.cond_stage_model)
    return made


def wan():
    kind = comfy.supported_models.WAN21_T2V
    config = kind(kind.unet_config | WAN)
    config.set_inference_dtype(torch.float32, None)
    model = config.get_model({})
    fill(model.diffusion_model)
    return comfy.model_patcher.ModelPatcher(model, management.get_torch_device(), management.unet_offload_device())


def wan_vae():
    network = comfy.ldm.wan.vae.WanVAE(**WAN_VAE)
    fill(network)
    return comfy.sd.VAE(network.state_dict(), dtype=torch.float32)


class ExactTextEncoder:
    """For the practice model. Its own CLIP has layers of zeros, on which an adapter gets no gradient."""

    FUNCTION = "load"
    RETURN_TYPES = ("CLIP",)
    CATEGORY = "tests"

    @classmethod
    def INPUT_TYPES(cls):
        return {"required": {}}

    def load(self):
        return (clip(),)


class ExactVideoModel:
    """Wan 2.1 and its VAE. It reads text from the practice model's CLIP."""

    FUNCTION = "load"
    RETURN_TYPES = ("MODEL", "VAE")
    CATEGORY = "tests"

    @classmethod
    def INPUT_TYPES(cls):
        return {"required": {}}

    def load(self):
        return wan(), wan_vae()


NODE_CLASS_MAPPINGS = {"ExactTextEncoder": ExactTextEncoder, "ExactVideoModel": ExactVideoModel}
