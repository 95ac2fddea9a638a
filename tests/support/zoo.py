"""Tiny, random, real ComfyUI diffusion models, and inputs that fit them.

Activations, gates and residual branches are of order one, because small weights hide wrong gradients.
"""

import inspect
import json
import math
import pkgutil
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from unittest.mock import patch

import comfy.clip_model
import comfy.ldm.krea2.model
import comfy.ldm.modules.attention
import comfy.ldm.wan.vae
import comfy.memory_management
import comfy.model_management
import comfy.model_patcher
import comfy.nested_tensor
import comfy.ops
import comfy.sd
import comfy.sdxl_clip
import comfy.supported_models
import comfy.supported_models_base
import comfy.taesd.taesd
import comfy.text_encoders.flux
import dynamic
import folder_paths
import torch
from safetensors.torch import save_file
from zoo_families import CORE, FAMILIES, FILE_CONFIGS
from zoo_rows import TEXT, Family

__all__ = ["CORE", "FAMILIES", "Family", "build", "conditioning", "latent", "save", "save_clip_l"]

if "qwen_image21" in FAMILIES:
    # ComfyUI's default attention on a CPU adds this model's boolean mask to the scores, so it is no reference.
    comfy.ldm.qwen_image21.model.optimized_attention = comfy.ldm.modules.attention.attention_pytorch


@torch.inference_mode()
def build(name, seed=0, dtype=torch.float32, **config_overrides):
    """A MODEL as a loader node would give it. One seed gives the same weights, rounded, in every dtype.

    It computes in `dtype` even where a loader would cast up; only 8-bit weights are cast.
    """
    if not dynamic.is_enabled():
        return _patcher(_filled(name, seed, dtype, config_overrides))
    with patch.object(comfy.memory_management, "aimdo_enabled", False):
        source = _filled(name, seed, dtype, config_overrides)
    model = _empty(name, dtype, config_overrides)
    model.load_state_dict(dynamic.mapped(source.state_dict()), strict=False, assign=True)
    patcher = _patcher(model)
    if patcher.load_device.type == "cpu":  # leaves on the modules what sampling would
        patcher.load(patcher.load_device)
        patcher.unpatch_model(patcher.offload_device)
    return patcher


def _filled(name, seed, dtype, config_overrides):
    model = _empty(name, dtype, config_overrides)
    fill(model, seed, skip=model.model_sampling)
    for path, gain in FAMILIES[name].gains.items():
        for parameter in model.diffusion_model.get_submodule(path).parameters():
            parameter.copy_(parameter.float() * gain)
    return model


def _patcher(model):
    device, offload = comfy.model_management.get_torch_device(), comfy.model_management.unet_offload_device()
    return comfy.model_patcher.CoreModelPatcher(model.to(offload), load_device=device, offload_device=offload)


def _empty(name, dtype, config_overrides):
    family = FAMILIES[name]
    device = comfy.model_management.get_torch_device()
    kind = getattr(comfy.supported_models, family.model)
    sizes = {**family.config, **config_overrides}
    config = kind({**kind.unet_config, **sizes})
    config.unet_config.update(sizes)  # The constructor lays full-size `unet_extra_config` over ours.
    cast = None
    if dtype.itemsize == 1:
        cast = comfy.model_management.unet_manual_cast(dtype, device, config.supported_inference_dtypes)
    config.set_inference_dtype(dtype, cast, device=device)

    with ExitStack() as stack:
        stack.enter_context(torch.random.fork_rng(devices=[]))  # Some constructors draw numbers.
        for path, arguments in family.parts.items():
            stack.enter_context(patch(path, _with_arguments(pkgutil.resolve_name(path), arguments)))
        for path, value in family.constants.items():
            stack.enter_context(patch(path, value))
        model = config.get_model(family.checkpoint())
    for path, depth in family.depths.items():
        del model.diffusion_model.get_submodule(path)[depth:]
    return model


def latent(name, seed, wide=False):
    """One sample as the VAE would give it. `wide` stretches the last axis, but not a nested audio stream."""
    family = FAMILIES[name]
    generator = _generator(seed, stream=1)
    *leading, last = family.latent
    if wide and not family.fixed_size:
        last = last * 3 // 2
    sample = torch.randn(1, *leading, last, generator=generator) * family.latent_std
    if family.audio is None:
        return sample
    return comfy.nested_tensor.NestedTensor((sample, torch.randn(1, *family.audio, generator=generator)))


def conditioning(name, seed, tokens=6, width=None):
    """What the family's text encoder would give. `width` is for a model whose text width was overridden."""
    family = FAMILIES[name]
    generator = _generator(seed, stream=2)
    text = torch.randn(1, tokens, width or family.text, generator=generator)
    pooled = torch.randn(1, family.pooled, generator=generator) if family.pooled else None
    extras = {key: make(tokens, generator) for key, make in family.extras.items()}
    return [[text, {"pooled_output": pooled, **extras}]]


def save(name, path, **config_overrides):
    """Write an "sd15" or "flux" file for the stock UNETLoader. The former reads text of width 768."""
    config = {**FILE_CONFIGS[name], **config_overrides}
    if name == "flux":
        config["num_heads"] = config["hidden_size"] // sum(config["axes_dim"])
    _write(build(name, **config).model.diffusion_model, path)


@torch.inference_mode()
def save_clip_l(path):
    """Write a CLIP-L for the stock CLIPLoader, which takes it only at full size (247 MB)."""
    config = json.loads(Path(comfy.clip_model.__file__).with_name("sd1_clip_config.json").read_text("utf-8"))
    encoder = comfy.clip_model.CLIPTextModel(config, torch.float16, "cpu", comfy.ops.manual_cast)
    fill(encoder, seed=0)
    _write(encoder, path)


CLIP_WIDTH = 32
CLIP = {"hidden_size": CLIP_WIDTH, "intermediate_size": 64, "num_attention_heads": 2, "num_hidden_layers": 3}
T5 = {"d_model": TEXT, "d_ff": 64, "d_kv": 8, "num_heads": 2, "num_layers": 2}


@torch.inference_mode()
def _text_encoder(tokenizer, kind, **configs):
    options = {f"{name}_model_config": config for name, config in configs.items()} | {"dtype": torch.float32}
    target = comfy.supported_models_base.ClipTarget(tokenizer, kind)
    folders = folder_paths.get_folder_paths("embeddings")
    with patch.object(comfy.memory_management, "aimdo_enabled", False):
        clip = comfy.sd.CLIP(
            target, folders, tokenizer_data={"t5xxl_min_length": 16}, model_options=options, disable_dynamic=True
        )
    fill(clip.cond_stage_model, seed=0)
    return clip


def flux_clip(width=TEXT, **t5_sizes):
    t5 = T5 | {"d_model": width} | t5_sizes
    return _text_encoder(
        comfy.text_encoders.flux.FluxTokenizer, comfy.text_encoders.flux.flux_clip(), clip_l=CLIP, t5xxl=t5
    )


def sdxl_clip():
    return _text_encoder(comfy.sdxl_clip.SDXLTokenizer, comfy.sdxl_clip.SDXLClipModel, clip_l=CLIP, clip_g=CLIP)


@torch.inference_mode()
def taesd(channels):
    network = comfy.taesd.taesd.TAESD(latent_channels=channels)
    fill(network, seed=0)
    return comfy.sd.VAE(
        network.state_dict() | {"vae_scale": torch.tensor(1.0), "vae_shift": torch.tensor(0.0)},
        metadata={"tae_latent_channels": channels},
    )


@cache
@torch.inference_mode()
def wan_vae():
    """Wan 2.1's video VAE, which Qwen-Image uses too, at width 4."""
    network = comfy.ldm.wan.vae.WanVAE(
        dim=4,
        z_dim=16,
        temperal_downsample=[False, True, True],
        dim_mult=[1, 2, 4, 4],
        num_res_blocks=2,
        attn_scales=[],
    )
    fill(network, seed=0)
    return comfy.sd.VAE(network.state_dict(), dtype=torch.float32)


def _with_arguments(kind, arguments):
    def construct(*args, **kwargs):
        call = inspect.signature(kind).bind_partial(*args, **kwargs)
        call.arguments.update(arguments)
        return kind(*call.args, **call.kwargs)

    return construct


def _write(module, path):
    save_file({key: tensor.contiguous() for key, tensor in module.state_dict().items()}, str(path))


def _generator(seed, stream):
    """Keeps weights, latents and text of one seed apart, and from noise that a test draws with that seed."""
    return torch.Generator().manual_seed(1_000_003 * (stream + 1) + seed)


def fill(root, seed, skip=None):
    """Give a value to everything that a checkpoint would."""
    generator = _generator(seed, stream=0)
    for module in root.modules():
        if module is skip:
            continue
        for name, tensor in [*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)]:
            if name in module._non_persistent_buffers_set:
                continue
            if name == "inv_freq":
                tensor.copy_(10000.0 ** -(torch.arange(len(tensor)) / len(tensor)))
            else:
                mean, std = _moments(module, name, tensor)
                tensor.copy_(torch.randn(tensor.shape, generator=generator) * std + mean)


def _moments(module, name, tensor):
    if isinstance(module, torch.nn.Embedding):
        return 0.0, 1.0
    if name == "weight" and tensor.ndim > 1:
        transposed = getattr(module, "transposed", False)
        return 0.0, (tensor.shape[0] if transposed else math.prod(tensor.shape[1:])) ** -0.5
    if name in ("weight", "scale", "gamma") and tensor.ndim == 1:
        stored_minus_one = isinstance(module, comfy.ldm.krea2.model.RMSNorm) or getattr(module, "add", False)
        return 0.0 if stored_minus_one else 1.0, 0.1
    if name in ("bias", "beta"):
        return 0.0, 0.2
    return 0.0, 0.5  # Modulation tables, position tables and learned tokens.
