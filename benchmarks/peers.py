"""diffusers with PEFT, set up as its own LoRA training examples have it. The tests use it as a reference too."""

import re
from typing import Any

import comfy.utils
import torch
import torch.nn.functional as F
from diffusers import (
    FluxPipeline,
    FluxTransformer2DModel,
    QwenImageTransformer2DModel,
    UNet2DConditionModel,
    WanTransformer3DModel,
)
from peft import LoHaConfig, LoKrConfig, LoraConfig, OFTConfig
from torch import Tensor

_FLUX_TARGETS = (
    r".*transformer_blocks\.\d+\.(attn\.(to_.|to_out\.0|add_._proj|to_add_out)|(ff|..._mlp).*(proj|2)|proj_(mlp|out))"
)


_TARGETS = r".*blocks\.\d+\.(attn.\.(to_.|to_out\.0)|ffn?\.net\.(0\.proj|2))"


def diffusers_sdxl(weights: dict[str, Tensor], config: dict[str, Any]) -> Any:
    """The same network as ComfyUI's SDXL of this config. Its sizes and pooled text come in as `class_labels`."""
    blocks, widths = config["num_res_blocks"][0], [config["model_channels"] * m for m in config["channel_mult"]]
    depths = config["transformer_depth"][::blocks]
    with torch.device("meta"):
        model: Any = UNet2DConditionModel(
            down_block_types=tuple("CrossAttnDownBlock2D" if depth else "DownBlock2D" for depth in depths),
            up_block_types=tuple("CrossAttnUpBlock2D" if depth else "UpBlock2D" for depth in reversed(depths)),
            block_out_channels=tuple(widths),
            layers_per_block=blocks,
            transformer_layers_per_block=tuple(max(depth, 1) for depth in depths),
            attention_head_dim=tuple(width // config["num_head_channels"] for width in widths),
            cross_attention_dim=config["context_dim"],
            use_linear_projection=True,
            class_embed_type="projection",
            projection_class_embeddings_input_dim=config["adm_in_channels"],
        )
    names = comfy.utils.unet_to_diffusers(config)
    model.requires_grad_(False).load_state_dict(
        {name: weights[names[name]] for name in model.state_dict()}, assign=True
    )
    return model


def diffusers_wan(config: dict[str, Any], dtype: torch.dtype) -> Any:
    """The same shape as ComfyUI's Wan of this config, with weights of its own."""
    sizes = {
        "num_attention_heads": config["num_heads"],
        **{k: config[k] for k in ("text_dim", "ffn_dim", "num_layers")},
    }
    model: Any = WanTransformer3DModel(**sizes)
    return model.requires_grad_(False).to(dtype)


def diffusers_qwen(config: dict[str, Any], dtype: torch.dtype, device: torch.device) -> Any:
    """The same shape as ComfyUI's Qwen-Image, with weights of its own. In fp32 they would not fit a GPU."""
    torch.set_default_dtype(dtype)
    try:
        with device:
            model: Any = QwenImageTransformer2DModel(**config)
    finally:
        torch.set_default_dtype(torch.float32)
    return model.requires_grad_(False)


def diffusers_qwen_loss(model: Any, clean: Tensor, noise: Tensor, sigma: Tensor, text: Tensor) -> Tensor:
    noisy, target = (F.pixel_unshuffle(t[:, :, 0], 2) for t in (torch.lerp(clean, noise, sigma), noise - clean))
    output = model(noisy.flatten(2).mT.to(text.dtype), text, timestep=sigma, img_shapes=[[(1, *noisy.shape[2:])]])
    return F.mse_loss(output.sample.float(), target.flatten(2).mT)


def adapt(model: Any, algorithm: str, rank: int, lycoris: bool = False) -> list[Tensor]:
    """Put the library's adapters, at its defaults, on the layers that Graft adapts. Returns their parameters."""
    pattern = _FLUX_TARGETS if isinstance(model, FluxTransformer2DModel | QwenImageTransformer2DModel) else _TARGETS
    if lycoris:
        from lycoris.modules import DiagOFTModule, LoConModule, LohaModule, LokrModule  # a lent machine may lack it

        kind = {"LoHa": LohaModule, "LoKr": LokrModule, "OFT": DiagOFTModule, "DoRA": LoConModule}[algorithm]
        layers = [module for name, module in model.named_modules() if re.fullmatch(pattern, name)]
        more = {"weight_decompose": True} if algorithm == "DoRA" else {}
        adapters = [kind("layer", layer, lora_dim=rank, alpha=rank, **more).to(model.device) for layer in layers]
        for adapter in adapters:
            adapter.apply_to()
        return [parameter for adapter in adapters for parameter in adapter.parameters()]
    configs = {
        "LoRA": lambda: LoraConfig(r=rank, lora_alpha=rank),
        "DoRA": lambda: LoraConfig(r=rank, lora_alpha=rank, use_dora=True),
        "LoHa": lambda: LoHaConfig(r=rank, alpha=rank),
        "LoKr": lambda: LoKrConfig(r=rank, alpha=rank),
        "OFT": lambda: OFTConfig(oft_block_size=rank),
    }
    config: Any = configs[algorithm]()
    config.target_modules = pattern
    model.add_adapter(config)
    return [parameter for parameter in model.parameters() if parameter.requires_grad]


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
        adapt(model, "LoRA", rank)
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
