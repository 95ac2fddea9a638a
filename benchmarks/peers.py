"""diffusers with PEFT, set up as its own LoRA training examples have it. The tests use it as a reference too."""

from typing import Any

import comfy.utils
import torch
import torch.nn.functional as F
from diffusers import FluxPipeline, FluxTransformer2DModel
from peft import LoraConfig
from torch import Tensor

_FLUX_TARGETS = r".*transformer_blocks\.\d+\.(attn\.(to_.|to_out\.0|add_._proj|to_add_out)|ff.*(proj|2)|proj_(mlp|out))"


def diffusers_flux(weights: dict[str, Tensor], config: dict[str, Any], rank: int) -> Any:
    """The same network as ComfyUI's Flux of this config, with a LoRA on the same layers."""
    with torch.device("meta"):
        model: Any = FluxTransformer2DModel(
            num_layers=config["depth"],
            num_single_layers=config["depth_single_blocks"],
            num_attention_heads=config["num_heads"],
            joint_attention_dim=config["context_in_dim"],
            pooled_projection_dim=config["vec_in_dim"],
            guidance_embeds=True,
        )
    wanted, state = model.state_dict(), {}
    for name, source in comfy.utils.flux_to_diffusers(config).items():
        if name in wanted:
            key, part, *convert = source if isinstance(source, tuple) else (source, None)
            tensor = weights[key].narrow(*part) if part else weights[key]
            state[name] = convert[0](tensor) if convert else tensor
    model.requires_grad_(False).load_state_dict(state, assign=True)
    if rank:
        model.add_adapter(LoraConfig(r=rank, lora_alpha=rank, target_modules=_FLUX_TARGETS))
    return model


def diffusers_flux_loss(
    model: Any, clean: Tensor, noise: Tensor, sigma: Tensor, text: Tensor, pooled: Tensor
) -> Tensor:
    height, width = clean.shape[2:]
    noisy = torch.lerp(clean, noise, sigma.view(-1, 1, 1, 1)).to(text.dtype)
    output = model(
        hidden_states=FluxPipeline._pack_latents(noisy, *noisy.shape),
        timestep=sigma,
        guidance=torch.ones_like(sigma),
        pooled_projections=pooled,
        encoder_hidden_states=text,
        txt_ids=text.new_zeros(text.shape[1], 3),
        img_ids=FluxPipeline._prepare_latent_image_ids(len(clean), height // 2, width // 2, text.device, text.dtype),
    ).sample
    return F.mse_loss(FluxPipeline._unpack_latents(output, height * 8, width * 8, 8).float(), noise - clean)
