"""Tiny models with the encoders that fit them, and folders to train them on."""

import functools
import math
from dataclasses import dataclass

import av
import encoders
import kit
import numpy as np
import pytest
import torch
import zoo
from files import encode, picture

WIDTH = encoders.WIDTH


@dataclass(frozen=True)
class Setup:
    family: str
    sizes: dict  # that make the model fit the text encoder
    vae: object  # these are functions, since each takes a moment
    clip: object
    audio_vae: object = None
    clip_vision: object = None

    def model(self, device="cpu"):
        if self.family not in zoo.FAMILIES:
            pytest.skip(f"this ComfyUI has no {self.family}")
        return kit.model(self.family, device, **self.sizes)

    def encoders(self):
        makers = {name: getattr(self, name) for name in ("vae", "clip", "audio_vae", "clip_vision")}
        return {name: make() for name, make in makers.items() if make}

    @torch.inference_mode()
    def data(self, dataset, model, **inputs):
        return encode(dataset, **self.encoders() | inputs).for_model(model)


taesd = functools.cache(zoo.taesd)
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
        functools.cache(zoo.sdxl_clip),
    ),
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


def pixels(image):
    return torch.from_numpy(np.array(image))[None] / 255


def moving(count, size=(96, 64), start=0):
    """A pan across a photograph."""
    return [picture(start + 2 * index, size) for index in range(count)]


def tone(seconds, hertz=440, rate=48000):
    """[2, samples]"""
    wave = 0.3 * torch.sin(2 * math.pi * hertz * torch.arange(round(seconds * rate)) / rate)
    return torch.stack([wave, wave / 2])


def write_media(path, frames=(), fps=24, sound=None, rate=48000):
    """Without loss, so that a test knows every pixel. For a clip, the name ends in .mkv."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        contents = {}
        if frames:
            video = container.add_stream("ffv1", fps, width=frames[0].width, height=frames[0].height, pix_fmt="bgr0")
            contents[video] = [av.VideoFrame.from_image(frame) for frame in frames]
        if sound is not None:
            layout = {1: "mono", 2: "stereo", 6: "5.1"}[len(sound)]
            samples = av.AudioFrame.from_ndarray(sound.contiguous().numpy(), "fltp", layout)
            samples.rate, samples.pts = rate, 0
            contents[container.add_stream("pcm_f32le", rate, layout=layout)] = [samples]
        for stream, parts in contents.items():
            for part in [*parts, None]:
                container.mux(stream.encode(part))
