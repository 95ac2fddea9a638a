"""What each model in the zoo is made of: its ComfyUI class, a tiny config, and the shape of its inputs."""

# The configs are keyword arguments, and read best as such.
# ruff: noqa: C408

import comfy.supported_models
import zoo_3d
import zoo_audio
import zoo_images
import zoo_unets
import zoo_videos
import zoo_wan

ROWS = zoo_unets.ROWS | zoo_images.ROWS | zoo_wan.ROWS | zoo_videos.ROWS | zoo_audio.ROWS | zoo_3d.ROWS

# Those that the running ComfyUI has.
FAMILIES = {name: row for name, row in ROWS.items() if hasattr(comfy.supported_models, row.model)}

# fmt: off
# The classes in `comfy.supported_models` that the oldest supported ComfyUI lacks.
NEWER_CLASSES = {
    "AceMusicFlash", "Direct3DV3", "Direct3DV3_1_1", "Fibo2", "Flux3", "Ideogram46", "KandinskyImageSR", "MingImage",
    "MiniMaxH3Image", "MiniMaxMusic3", "MOSSImage", "PAN2", "QwenImage21", "SenseNovaU15", "Trellis2",
    "WAN22_RelayVSR", "WAN_Animate2", "YuE2",
}

CORE = [
    "sd15", "sdxl", "sd3", "flux", "flux2", "qwen_image", "krea2", "z_image", "wan21", "ltxv",
    "cosmos_predict2", "stable_audio",
]

# The least that a file must hold for ComfyUI's detection to read the same model back from it.
FILE_CONFIGS = {
    "sd15": dict(
        model_channels=320, context_dim=768, num_heads=8, channel_mult=[1], num_res_blocks=[1],
        transformer_depth=[1], transformer_depth_output=[0, 0], transformer_depth_middle=-2,
    ),
    "flux": dict(hidden_size=128, axes_dim=[16, 56, 56]),
}
# fmt: on
