"""Tiny models with the encoders that fit them."""

import functools
from dataclasses import dataclass

import encoders
import pytest
import torch
import zoo

WIDTH = encoders.WIDTH


@dataclass(frozen=True)
class Setup:
    family: str
    sizes: dict  # that make the model fit the text encoder
    vae: object  # these are functions, since each takes a moment
    clip: object
    audio_vae: object = None
    clip_vision: object = None

    def model(self, device="cpu", seed=0):
        if self.family not in zoo.FAMILIES:
            pytest.skip(f"this ComfyUI has no {self.family}")
        patcher = zoo.build(self.family, seed, **self.sizes)
        patcher.load_device = torch.device(device)
        return patcher

    def encoders(self):
        makers = {name: getattr(self, name) for name in ("vae", "clip", "audio_vae", "clip_vision")}
        return {name: make() for name, make in makers.items() if make}

    @torch.inference_mode()
    def data(self, dataset, model, **inputs):
        from files import encode  # which imports `graft`, and a server has the pack under another name

        return encode(dataset, **self.encoders() | inputs).for_model(model)


taesd = functools.cache(zoo.taesd)
_sdxl_clip = functools.cache(zoo.sdxl_clip)
_flux_clip = functools.cache(zoo.flux_clip)
_FLUX = {"vec_in_dim": zoo.CLIP_WIDTH}

# Wan's and LTX-2's tokenizers come in their files, so another language model stands in for them.
_text = encoders.anima_clip
_WAN = {"text_dim": WIDTH}
_LTX = {"caption_channels": WIDTH}
_LTX2 = {"caption_channels": WIDTH // 2, "connector_attention_head_dim": WIDTH // 4}


def _flux(family, **sizes):
    return Setup(family, _FLUX | sizes, functools.partial(taesd, 16), _flux_clip)


def _wan(family, vae=zoo.wan_vae, clip_vision=None, **sizes):
    return Setup(family, _WAN | sizes, vae, _text, clip_vision=clip_vision)


SETUPS = {
    "Illustrious": Setup(
        "sdxl",
        {"context_dim": 2 * zoo.CLIP_WIDTH, "adm_in_channels": zoo.CLIP_WIDTH + 6 * 256},
        functools.partial(taesd, 4),
        _sdxl_clip,
    ),
    "SD1.5": Setup("sd15", {"context_dim": 2 * zoo.CLIP_WIDTH}, functools.partial(taesd, 4), _sdxl_clip),
    "SD3": Setup("sd3", {"adm_in_channels": zoo.CLIP_WIDTH}, functools.partial(taesd, 16), _flux_clip),
    "Chroma": Setup("chroma", {}, functools.partial(taesd, 16), _flux_clip),
    "HunyuanVideo": Setup("hunyuan_video", _FLUX, zoo.wan_vae, _flux_clip),
    "HunyuanVideo 1.5": Setup("hunyuan_video15", {"context_in_dim": WIDTH}, encoders.hunyuan15_vae, _text),
    "SD1.5 inpainting": Setup("sd15_inpaint", {"context_dim": WIDTH}, functools.partial(taesd, 4), _text),
    "InstructPix2Pix": Setup("sd15_pix2pix", {"context_dim": WIDTH}, functools.partial(taesd, 4), _text),
    "Flux Kontext": _flux("flux"),
    "Flux Fill": _flux("flux_inpaint"),
    "Flux Canny": _flux("flux", in_channels=32),
    "Flux.2 klein": Setup("flux2", {"context_in_dim": 3 * WIDTH}, functools.partial(taesd, 128), encoders.klein_clip),
    "Flux 3 klein": Setup("flux3", {}, functools.partial(taesd, 128), encoders.flux3_clip),
    "Z-Image": Setup("z_image", {"cap_feat_dim": WIDTH}, functools.partial(taesd, 16), encoders.z_image_clip),
    "Anima": Setup("anima", {}, zoo.wan_vae, functools.partial(encoders.anima_clip, hidden_size=zoo.TEXT)),
    "Krea 2": Setup("krea2", {"txtdim": WIDTH, "txtlayers": 12}, zoo.wan_vae, encoders.krea2_clip),
    "Qwen-Image": Setup("qwen_image", {"joint_attention_dim": WIDTH}, zoo.wan_vae, encoders.qwen_image_clip),
    "Qwen-Image 2.1": Setup(
        "qwen_image21", {"context_in_dim": WIDTH}, encoders.qwen_image21_vae, encoders.qwen_image21_clip
    ),
    "Wan": _wan("wan21"),
    "Wan 2.1 I2V": _wan("wan21_i2v", clip_vision=encoders.clip_vision),
    "Wan 2.1 FLF": _wan("wan21_i2v", clip_vision=encoders.clip_vision, flf_pos_embed_token_number=10),
    "Wan 2.1 Fun Control": _wan("wan_fun_control", clip_vision=encoders.clip_vision),
    "Wan VACE": _wan("wan_vace"),
    "Wan 2.2 I2V": _wan("wan22_i2v"),
    "Wan 2.2 Fun Control": _wan("wan22_fun_control"),
    "Wan 2.2 5B": _wan("wan22", encoders.wan22_vae),
    "Wan 2.2 5B Fun Inpaint": _wan("wan22", encoders.wan22_vae, in_dim=100),
    "Cosmos Predict2": Setup("cosmos_predict2_i2v", {"crossattn_emb_channels": WIDTH}, zoo.wan_vae, _text),
    "LTXV": Setup("ltxv", _LTX, encoders.ltx_vae, _text),
    "LTX-2": Setup("ltxav", _LTX2, encoders.ltx_vae, _text, encoders.ltx_audio_vae),
    "MiniMax H3": Setup("minimax_h3", {"text_dim": WIDTH}, encoders.h3_vae, encoders.h3_clip, encoders.h3_audio_vae),
    "ACE-Step": Setup("ace_step", {"lyric_encoder_vocab_size": 6693}, encoders.ace_step_vae, encoders.ace_step_clip),
    "ACE-Step 1.5": Setup("ace_step15", {"text_hidden_dim": WIDTH}, encoders.ace_step15_vae, encoders.ace_step15_clip),
    "Stable Audio": Setup("stable_audio", {}, encoders.stable_audio_vae, encoders.stable_audio_clip),
}
