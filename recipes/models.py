"""The models that people train: the nodes that load each, and how ComfyUI's own template samples it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from .graphs import Graph, Link, Node, node


@dataclass(frozen=True)
class Model:
    """Its loaders' keys are `model`, and as needed `clip`, `vae`, `audio_vae`, `clip_vision` and `low_noise_model`."""

    loaders: Graph
    sampling: Mapping[str, object]  # inputs of Preview Settings
    encoding: Mapping[str, object] = field(default_factory=dict)  # inputs of Encode Dataset
    helper: str | None = None  # the training adapter that keeps its distillation
    needs_comfyui: str | None = None  # if that is newer than what Graft needs

    @property
    def model_links(self) -> dict[str, Link]:
        """For Train LoRA."""
        return self._links("model", "low_noise_model")

    @property
    def encoder_links(self) -> dict[str, Link]:
        """For Encode Dataset and Preview Settings. What has no loader of its own is in the checkpoint."""
        in_checkpoint: dict[str, Link] = {"clip": ["model", 1], "vae": ["model", 2]}
        return in_checkpoint | self._links("clip", "vae", "audio_vae", "clip_vision")

    def _links(self, *keys: str) -> dict[str, Link]:
        return {key: [key, 0] for key in keys if key in self.loaders}


def _file(stem: str) -> str:
    return f"{stem}.safetensors"


def _checkpoint(stem: str) -> Graph:
    return {"model": node("CheckpointLoaderSimple", ckpt_name=_file(stem))}


def _diffusion_model(stem: str) -> Node:
    return node("UNETLoader", unet_name=_file(stem), weight_dtype="default")


def _clip(kind: str, stem: str) -> Node:
    return node("CLIPLoader", clip_name=_file(stem), type=kind)


def _two_clips(kind: str, first: str, second: str) -> Node:
    return node("DualCLIPLoader", clip_name1=_file(first), clip_name2=_file(second), type=kind)


def _vae(stem: str) -> Node:
    return node("VAELoader", vae_name=_file(stem))


def _parts(model: str, clip: Node, vae: str, **others: Node) -> Graph:
    return {"model": _diffusion_model(model), "clip": clip, "vae": _vae(vae), **others}


def _sampling(steps: int, cfg: float, sampler: str = "euler", scheduler: str = "simple") -> dict[str, object]:
    return {"steps": steps, "cfg": cfg, "sampler": sampler, "scheduler": scheduler}


_FLUX_TEXT = _two_clips("flux", "clip_l", "t5xxl_fp16")
_QWEN_TEXT = _clip("qwen_image", "qwen_2.5_vl_7b_fp8_scaled")
_Z_IMAGE_TEXT = _clip("lumina2", "qwen_3_4b")
_KREA_TEXT = _clip("krea2", "qwen3vl_4b_fp8_scaled")
_WAN_TEXT = _clip("wan", "umt5_xxl_fp8_e4m3fn_scaled")
_HIDREAM_TEXT = node(
    "QuadrupleCLIPLoader",
    clip_name1=_file("clip_l_hidream"),
    clip_name2=_file("clip_g_hidream"),
    clip_name3=_file("t5xxl_fp8_e4m3fn_scaled"),
    clip_name4=_file("llama_3.1_8b_instruct_fp8_scaled"),
)
_UNET_SAMPLING = _sampling(25, 7, "dpmpp_2m", "karras")
_LTX_2 = "ltx-2.3-22b-dev-fp8"


def _qwen(stem: str) -> Graph:
    return _parts(stem, _QWEN_TEXT, "qwen_image_vae")


def _wan(stem: str, **others: Node) -> Graph:
    return _parts(stem, _WAN_TEXT, "wan_2.1_vae", **others)


def _wan_experts(task: str) -> Graph:
    low_noise = _diffusion_model(f"wan2.2_{task}_low_noise_14B_fp8_scaled")
    return _wan(f"wan2.2_{task}_high_noise_14B_fp8_scaled", low_noise_model=low_noise)


MODELS = {
    # Pictures.
    "SD1.5": Model(_checkpoint("v1-5-pruned-emaonly-fp16"), _UNET_SAMPLING),
    "SDXL": Model(_checkpoint("sd_xl_base_1.0"), _UNET_SAMPLING),
    "Illustrious": Model(_checkpoint("Illustrious-XL-v2.0"), _UNET_SAMPLING),
    "SD3.5": Model(_checkpoint("sd3.5_large_fp8_scaled"), _sampling(20, 4, scheduler="sgm_uniform")),
    "Flux.1": Model(_parts("flux1-dev", _FLUX_TEXT, "ae"), _sampling(20, 1)),
    "Flux.1 schnell": Model(_parts("flux1-schnell", _FLUX_TEXT, "ae"), _sampling(4, 1)),
    "Chroma": Model(
        _parts("Chroma1-HD-fp8mixed", _clip("chroma", "t5xxl_fp8_e4m3fn_scaled"), "ae"),
        _sampling(26, 3.5, scheduler="beta"),
    ),
    "Flux.2": Model(
        _parts("flux2_dev_fp8mixed", _clip("flux2", "mistral_3_small_flux2_fp8"), "flux2-vae"), _sampling(20, 1)
    ),
    "Flux.2 klein": Model(_parts("flux-2-klein-base-4b", _clip("flux2", "qwen_3_4b"), "flux2-vae"), _sampling(20, 5)),
    "Flux.2 klein 9B": Model(
        _parts("flux-2-klein-base-9b-fp8", _clip("flux2", "qwen_3_8b_fp8mixed"), "flux2-vae"), _sampling(20, 5)
    ),
    "Qwen-Image": Model(_qwen("qwen_image_fp8_e4m3fn"), _sampling(20, 4)),
    "Qwen-Image 2.1": Model(
        _parts(
            "qwen_image_2.1_int8_convrot", _clip("qwen_image", "qwen3vl_8b_int8_convrot"), "qwen_image_2.1_vae_bf16"
        ),
        _sampling(25, 1),
        needs_comfyui="0.44",
    ),
    "Z-Image": Model(_parts("z_image_bf16", _Z_IMAGE_TEXT, "ae"), _sampling(25, 4, "res_multistep")),
    "Z-Image Turbo": Model(
        _parts("z_image_turbo_bf16", _Z_IMAGE_TEXT, "ae"),
        _sampling(8, 1, "res_multistep"),
        helper=_file("zimage_turbo_training_adapter_v2"),
    ),
    "Krea 2": Model(_parts("krea2_raw_fp8_scaled", _KREA_TEXT, "qwen_image_vae"), _sampling(28, 4)),
    "Krea 2 Turbo": Model(
        _parts("krea2_turbo_fp8_scaled", _KREA_TEXT, "qwen_image_vae"),
        _sampling(8, 1),
        helper=_file("krea2_turbo_training_adapter_v1"),
    ),
    "Anima": Model(
        _parts("anima-base-v1.0", _clip("stable_diffusion", "qwen_3_06b_base"), "qwen_image_vae"), _sampling(30, 4)
    ),
    "Lumina 2": Model(
        _parts("lumina_2_model_bf16", _clip("lumina2", "gemma_2_2b_fp16"), "ae"), _sampling(30, 4, "res_multistep")
    ),
    "HiDream": Model(_parts("hidream_i1_full_fp8", _HIDREAM_TEXT, "ae"), _sampling(50, 5, "uni_pc")),
    "OmniGen2": Model(_parts("omnigen2_fp16", _clip("omnigen2", "qwen_2.5_vl_fp16"), "ae"), _sampling(20, 5)),
    # Edits.
    "Flux Kontext": Model(_parts("flux1-dev-kontext_fp8_scaled", _FLUX_TEXT, "ae"), _sampling(20, 1)),
    "Qwen-Image-Edit": Model(
        _qwen("qwen_image_edit_fp8_e4m3fn"), _sampling(20, 2.5), {"edit_style": "Qwen-Image-Edit before 2509"}
    ),
    "Qwen-Image-Edit 2509": Model(_qwen("qwen_image_edit_2509_fp8_e4m3fn"), _sampling(20, 4)),
    "Qwen-Image-Edit 2511": Model(
        _qwen("qwen_image_edit_2511_fp8mixed"), _sampling(40, 3), {"reference_method": "index_timestep_zero"}
    ),
    # Video.
    "Wan 2.1 1.3B": Model(_wan("wan2.1_t2v_1.3B_fp16"), _sampling(30, 6, "uni_pc")),
    "Wan 2.1 14B": Model(_wan("wan2.1_t2v_14B_fp8_scaled"), _sampling(20, 6, "uni_pc")),
    "Wan 2.1 I2V": Model(
        _wan("wan2.1_i2v_480p_14B_fp16", clip_vision=node("CLIPVisionLoader", clip_name=_file("clip_vision_h"))),
        _sampling(20, 6, "uni_pc"),
    ),
    "Wan 2.2": Model(_wan_experts("t2v"), _sampling(20, 3.5)),
    "Wan 2.2 I2V": Model(_wan_experts("i2v"), _sampling(20, 3.5)),
    "Wan 2.2 5B": Model(_parts("wan2.2_ti2v_5B_fp16", _WAN_TEXT, "wan2.2_vae"), _sampling(20, 5, "uni_pc")),
    "HunyuanVideo": Model(
        _parts(
            "hunyuan_video_t2v_720p_bf16",
            _two_clips("hunyuan_video", "clip_l", "llava_llama3_fp8_scaled"),
            "hunyuan_video_vae_bf16",
        ),
        _sampling(20, 1),
    ),
    "HunyuanVideo 1.5": Model(
        _parts(
            "hunyuanvideo1.5_720p_t2v_fp16",
            _two_clips("hunyuan_video_15", "qwen_2.5_vl_7b_fp8_scaled", "byt5_small_glyphxl_fp16"),
            "hunyuanvideo15_vae_fp16",
        ),
        _sampling(20, 6),
    ),
    "LTXV": Model(_checkpoint("ltx-video-2b-v0.9") | {"clip": _clip("ltxv", "t5xxl_fp16")}, _sampling(30, 3)),
    # Sound, with video or alone.
    "LTX-2": Model(
        _checkpoint(_LTX_2)
        | {
            "clip": node(
                "LTXAVTextEncoderLoader",
                text_encoder=_file("gemma_3_12B_it_fp4_mixed"),
                ckpt_name=_file(_LTX_2),
                device="default",
            ),
            "audio_vae": node("LTXVAudioVAELoader", ckpt_name=_file(_LTX_2)),
        },
        _sampling(20, 4),
    ),
    "MiniMax H3": Model(
        _parts(
            "minimax_h3_fl2va_pruned_int8_convrot",
            _clip("minimax", "qwen3vl_32b_minimax_h3_nvfp4_awq"),
            "minimax_h3_video_vae_fp16",
            audio_vae=_vae("minimax_h3_audio_vae_fp32"),
        ),
        _sampling(20, 1, "res_multistep"),
        helper=_file("minimax_h3_training_adapter_v3"),
    ),
    "ACE-Step 1.5": Model(
        _parts("acestep_v1.5_xl_base_bf16", _two_clips("ace", "qwen_0.6b_ace15", "qwen_1.7b_ace15"), "ace_1.5_vae"),
        _sampling(50, 6),
    ),
}
