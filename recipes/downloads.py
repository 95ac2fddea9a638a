"""Where each model file is published. The links are those of ComfyUI's own templates, or else the publisher's."""

from dataclasses import dataclass

from .graphs import Graph


@dataclass(frozen=True)
class Download:
    """As the editor reads it from a node's `properties.models`."""

    name: str
    directory: str  # under ComfyUI's `models/`
    url: str


def _published(repository: str, folder: str = "", /, **directories: str) -> list[Download]:
    """Safetensors files on Hugging Face, with their names apart by spaces. `{}` in `folder` is the directory."""
    downloads = []
    for directory, stems in directories.items():
        for stem in stems.split():
            name = f"{stem}.safetensors"
            url = f"https://huggingface.co/{repository}/resolve/main/{folder.format(directory)}{name}"
            downloads.append(Download(name, directory, url))
    return downloads


_SPLIT = "split_files/{}/"
_BY_KIND = "{}/"

_ALL = [
    *_published("Comfy-Org/stable-diffusion-v1-5-archive", checkpoints="v1-5-pruned-emaonly-fp16"),
    *_published("stabilityai/stable-diffusion-xl-base-1.0", checkpoints="sd_xl_base_1.0"),
    *_published("OnomaAIResearch/Illustrious-XL-v2.0", checkpoints="Illustrious-XL-v2.0"),
    *_published("Comfy-Org/stable-diffusion-3.5-fp8", checkpoints="sd3.5_large_fp8_scaled"),
    *_published("comfyanonymous/flux_text_encoders", text_encoders="clip_l t5xxl_fp16 t5xxl_fp8_e4m3fn_scaled"),
    *_published("Comfy-Org/flux1-dev", diffusion_models="flux1-dev"),
    *_published("Comfy-Org/flux1-schnell", diffusion_models="flux1-schnell"),
    *_published("Comfy-Org/flux1-kontext-dev_ComfyUI", _SPLIT, diffusion_models="flux1-dev-kontext_fp8_scaled"),
    *_published("Comfy-Org/Chroma1-HD_repackaged", _SPLIT, diffusion_models="Chroma1-HD-fp8mixed"),
    *_published(
        "Comfy-Org/flux2-dev",
        _SPLIT,
        diffusion_models="flux2_dev_fp8mixed",
        text_encoders="mistral_3_small_flux2_fp8",
        vae="flux2-vae",
    ),
    *_published("Comfy-Org/flux2-klein", _SPLIT, diffusion_models="flux-2-klein-base-4b", text_encoders="qwen_3_4b"),
    *_published("black-forest-labs/FLUX.2-klein-base-9b-fp8", diffusion_models="flux-2-klein-base-9b-fp8"),
    *_published("Comfy-Org/flux2-klein-9B", _SPLIT, text_encoders="qwen_3_8b_fp8mixed"),
    *_published(
        "Comfy-Org/Lumina_Image_2.0_Repackaged",
        _SPLIT,
        diffusion_models="lumina_2_model_bf16",
        text_encoders="gemma_2_2b_fp16",
        vae="ae",
    ),
    *_published(
        "Comfy-Org/HiDream-I1_ComfyUI",
        _SPLIT,
        diffusion_models="hidream_i1_full_fp8",
        text_encoders="clip_l_hidream clip_g_hidream llama_3.1_8b_instruct_fp8_scaled",
    ),
    *_published(
        "Comfy-Org/Omnigen2_ComfyUI_repackaged",
        _SPLIT,
        diffusion_models="omnigen2_fp16",
        text_encoders="qwen_2.5_vl_fp16",
    ),
    *_published(
        "Comfy-Org/Qwen-Image_ComfyUI",
        _SPLIT,
        diffusion_models="qwen_image_fp8_e4m3fn",
        text_encoders="qwen_2.5_vl_7b_fp8_scaled",
        vae="qwen_image_vae",
    ),
    *_published(
        "Comfy-Org/Qwen-Image-Edit_ComfyUI",
        _SPLIT,
        diffusion_models="qwen_image_edit_fp8_e4m3fn qwen_image_edit_2509_fp8_e4m3fn qwen_image_edit_2511_fp8mixed",
    ),
    *_published(
        "Comfy-Org/Qwen-Image-2.1",
        _BY_KIND,
        diffusion_models="qwen_image_2.1_int8_convrot",
        text_encoders="qwen3vl_8b_int8_convrot",
        vae="qwen_image_2.1_vae_bf16",
    ),
    *_published("Comfy-Org/z_image", _SPLIT, diffusion_models="z_image_bf16"),
    *_published("Comfy-Org/z_image_turbo", _SPLIT, diffusion_models="z_image_turbo_bf16"),
    *_published("ostris/zimage_turbo_training_adapter", loras="zimage_turbo_training_adapter_v2"),
    *_published(
        "Comfy-Org/Krea-2",
        _BY_KIND,
        diffusion_models="krea2_raw_fp8_scaled krea2_turbo_fp8_scaled",
        text_encoders="qwen3vl_4b_fp8_scaled",
    ),
    *_published("ostris/krea2_turbo_training_adapter", loras="krea2_turbo_training_adapter_v1"),
    *_published("circlestone-labs/Anima", _SPLIT, diffusion_models="anima-base-v1.0", text_encoders="qwen_3_06b_base"),
    *_published(
        "Comfy-Org/Wan_2.1_ComfyUI_repackaged",
        _SPLIT,
        diffusion_models="wan2.1_t2v_1.3B_fp16 wan2.1_t2v_14B_fp8_scaled wan2.1_i2v_480p_14B_fp16",
        text_encoders="umt5_xxl_fp8_e4m3fn_scaled",
        vae="wan_2.1_vae",
        clip_vision="clip_vision_h",
    ),
    *_published(
        "Comfy-Org/Wan_2.2_ComfyUI_Repackaged",
        _SPLIT,
        diffusion_models="wan2.2_t2v_high_noise_14B_fp8_scaled wan2.2_t2v_low_noise_14B_fp8_scaled "
        "wan2.2_i2v_high_noise_14B_fp8_scaled wan2.2_i2v_low_noise_14B_fp8_scaled wan2.2_ti2v_5B_fp16",
        vae="wan2.2_vae",
    ),
    *_published(
        "Comfy-Org/HunyuanVideo_repackaged",
        _SPLIT,
        diffusion_models="hunyuan_video_t2v_720p_bf16",
        text_encoders="llava_llama3_fp8_scaled",
        vae="hunyuan_video_vae_bf16",
    ),
    *_published(
        "Comfy-Org/HunyuanVideo_1.5_repackaged",
        _SPLIT,
        diffusion_models="hunyuanvideo1.5_720p_t2v_fp16",
        text_encoders="byt5_small_glyphxl_fp16",
        vae="hunyuanvideo15_vae_fp16",
    ),
    *_published("Lightricks/LTX-Video", checkpoints="ltx-video-2b-v0.9"),
    *_published("Lightricks/LTX-2.3-fp8", checkpoints="ltx-2.3-22b-dev-fp8"),
    *_published("Comfy-Org/ltx-2", _SPLIT, text_encoders="gemma_3_12B_it_fp4_mixed"),
    *_published(
        "Comfy-Org/MiniMax-H3",
        _BY_KIND,
        diffusion_models="minimax_h3_fl2va_pruned_int8_convrot",
        text_encoders="qwen3vl_32b_minimax_h3_nvfp4_awq",
        vae="minimax_h3_video_vae_fp16 minimax_h3_audio_vae_fp32",
    ),
    *_published("ostris/minimax_h3_training_adapter", loras="minimax_h3_training_adapter_v3"),
    *_published(
        "Comfy-Org/ace_step_1.5_ComfyUI_files",
        _SPLIT,
        diffusion_models="acestep_v1.5_xl_base_bf16",
        text_encoders="qwen_0.6b_ace15 qwen_1.7b_ace15",
        vae="ace_1.5_vae",
    ),
    *_published("Comfy-Org/BiRefNet", _BY_KIND, background_removal="birefnet"),
]
DOWNLOADS = {download.name: download for download in _ALL}


def downloads_of(graph: Graph) -> list[Download]:
    """For each published file that a node of the graph names."""
    values = [value for node in graph.values() for value in node["inputs"].values()]
    return [download for name, download in DOWNLOADS.items() if name in values]
