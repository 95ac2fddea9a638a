"""ai-toolkit's `model` section, and what it does differently for each model."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from ...graphs import node
from ..files import take_lora, take_model, take_part
from ..keys import Keys
from ..reasons import MEMORY, PRECISION, SPEED
from ..recipe import Outcome

BY_SIZE = 0  # as Graft's own shift for the model


@dataclass(frozen=True)
class Architecture:
    model: str  # in MODELS
    shift: float | None = None  # of its scheduler, for `timestep_type: shift`. None is not known.
    # It adapts every linear layer in the blocks, and diffusers' models have q, k and v apart.
    layers: Mapping[str, object] = field(default_factory=lambda: {"adapter.layers": "whole blocks"})
    t5_length: int = 0  # to which it pads T5's tokens, if that is not masked
    is_unet: bool = False
    checkpoint: str = ""  # of a model that is loaded as `model` is, but for this file


_SPLIT = {"adapter.layers": "whole blocks", "adapter.split_qkv": True}
_WITH_REFINERS = {"adapter.include": "layers, noise_refiner, context_refiner"}
_FLUX = Architecture("Flux.1", BY_SIZE, _SPLIT, t5_length=512)

# The first pattern that is found in "arch name_or_path" decides.
_ARCHITECTURES = {
    "sd[12] ": Architecture("SD1.5", is_unet=True),
    "(sdxl|ssd|vega) ": Architecture("SDXL", is_unet=True),
    "sd3 ": Architecture("SD3.5", 3, _SPLIT, t5_length=256),
    r"flex1 |flux .*flex\.1": replace(_FLUX, checkpoint="Flex.1-alpha.safetensors"),
    "flux .*schnell": replace(_FLUX, model="Flux.1 schnell"),
    "flux ": _FLUX,
    "flux_kontext ": replace(_FLUX, model="Flux Kontext", shift=None),
    "flux2 ": Architecture("Flux.2"),
    "flux2_klein_4b ": Architecture("Flux.2 klein"),
    "flux2_klein_9b ": Architecture("Flux.2 klein 9B"),
    "chroma ": Architecture("Chroma"),
    "hidream ": Architecture("HiDream", 3),
    "lumina2 ": Architecture("Lumina 2", 6, _WITH_REFINERS),
    "omnigen2 ": Architecture("OmniGen2", layers=_WITH_REFINERS),
    "qwen_image ": Architecture("Qwen-Image", BY_SIZE),
    "qwen_image_2 ": Architecture("Qwen-Image 2.1"),
    "qwen_image_edit ": Architecture("Qwen-Image-Edit", BY_SIZE),
    "qwen_image_edit_plus .*2511": Architecture("Qwen-Image-Edit 2511", BY_SIZE),
    "qwen_image_edit_plus ": Architecture("Qwen-Image-Edit 2509", BY_SIZE),
    "zimage .*(?<!de)(?<!de.)turbo": Architecture("Z-Image Turbo", 3, _SPLIT),
    "zimage ": Architecture("Z-Image", 3, _SPLIT),
    "krea2 .*turbo": Architecture("Krea 2 Turbo"),
    "krea2 ": Architecture("Krea 2"),
    "anima ": Architecture("Anima"),
    r"wan21 .*1\.3b": Architecture("Wan 2.1 1.3B", 3),
    "wan21 ": Architecture("Wan 2.1 14B", 3),
    "wan21_i2v ": Architecture("Wan 2.1 I2V", 3),
    "wan22_14b ": Architecture("Wan 2.2"),
    "wan22_14b_i2v ": Architecture("Wan 2.2 I2V"),
    "wan22_5b ": Architecture("Wan 2.2 5B"),
    r"ltx2(\.3)? ": Architecture("LTX-2"),
    "minimax_h3 ": Architecture("MiniMax H3"),
    "ace_step_15(_xl)? ": Architecture("ACE-Step 1.5"),
}
# In the order in which it looks at them, if there is no `arch`.
_ARCH_OF_FLAG = {
    "is_v2": "sd2",
    "is_v3": "sd3",
    "is_xl": "sdxl",
    "is_pixart": "pixart",
    "is_pixart_sigma": "pixart_sigma",
    "is_auraflow": "auraflow",
    "is_flux": "flux",
    "is_lumina2": "lumina2",
    "is_vega": "vega",
    "is_ssd": "ssd",
}
_AUTOMATIC = {
    PRECISION: "dtype te_dtype vae_dtype text_encoder_bits quantize quantize_te qtype qtype_te quantize_kwargs.exclude "
    "quantize_kwargs.include accuracy_recovery_adapter",
    MEMORY: "low_vram auto_memory layer_offloading layer_offloading_transformer_percent te_device vae_device "
    "layer_offloading_text_encoder_percent split_model_over_gpus split_model_other_module_param_count_scale",
    SPEED: "compile block_compile compile_mode compile_fullgraph compile_dynamic cache_size_limit",
    "The loaders have ComfyUI's files for the model's other parts": "extras_name_or_path model_kwargs.llama_model_path",
}


def take_architecture(job: Keys) -> Architecture:
    """Also chooses the model's files."""
    keys = job.within("model")
    recipe = keys.recipe
    flag = next((flag for flag in _ARCH_OF_FLAG if keys.flag(flag)), "")
    arch = keys.text("arch", _ARCH_OF_FLAG.get(flag, "sd1")).partition(":")[0]
    clues = f"{arch} {keys.text('name_or_path')}".lower()
    architecture = next((row for pattern, row in _ARCHITECTURES.items() if re.match(pattern, clues)), None)
    if architecture is None:
        raise recipe.error(
            f"Graft has no loaders for its model ({arch[:100]}). If ComfyUI loads it, wire it to Train LoRA and copy "
            "the settings by hand."
        )
    recipe.choose_model(architecture.model)
    if architecture.checkpoint:
        recipe.set_loader("model", node("CheckpointLoaderSimple", ckpt_name=architecture.checkpoint))
    keys.judge("arch" if "arch" in keys else flag, Outcome.MAPPED, architecture.model)
    keys.idle(" ".join(_ARCH_OF_FLAG))

    if "low_noise_model" in recipe.model.loaders:
        _take_experts(keys.within("model_kwargs"))
    take_model(keys, "name_or_path")
    take_part(keys, "vae_path", "vae", "vae_name")
    take_lora(keys, "assistant_lora_path", "adapter.helper", recipe.model.helper)
    if architecture.t5_length:
        keys.map("", {"t5.min_length": architecture.t5_length, "t5.min_padding": 0})
    if keys.flag("is_v_pred"):
        keys.map("is_v_pred", {"prediction.sampling": "v_prediction", "prediction.zsnr": False})
    keys.idle("is_v_pred")

    for reason, names in _AUTOMATIC.items():
        keys.automatic(names, reason)
    keys.refuse("lora_path", "Put a Load LoRA before Train LoRA.")
    keys.refuse("attn_masking use_flux_cfg refiner_name_or_path unet_path te_name_or_path", "Graft lacks this.")
    keys.harmless("inference_lora_path", "Choose it as Preview Settings' lora")
    return architecture


def _take_experts(keys: Keys) -> None:
    recipe = keys.recipe
    names = "train_high_noise train_low_noise"
    trains_high, trains_low = (keys.flag(name, True) for name in names.split())
    if trains_high and trains_low:
        keys.judge(names, Outcome.MAPPED, "each expert gets its adapter")
        return
    if not (trains_high or trains_low):
        raise keys.error("train_low_noise", "true if train_high_noise is not")
    if trains_low:
        recipe.set_loader("model", recipe.model.loaders["low_noise_model"])
    recipe.set_loader("low_noise_model", None)
    keys.map(names, {"loss.expert": "low noise" if trains_low else "high noise"})
