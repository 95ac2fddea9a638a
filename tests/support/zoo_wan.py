"""The zoo's Wan models."""

# The configs are keyword arguments, and read best as such.
# ruff: noqa: C408

import torch
from zoo_rows import (
    STILL,
    TEXT,
    VIDEO,
    Family,
    constant,
    first_frame_mask,
    listed,
    normal,
    vision,
)

FIRST_FRAME = {"concat_latent_image": normal(*VIDEO), "concat_mask": first_frame_mask(1)}
CLIP_VISION = {"clip_vision_output": vision(1280)}
REFERENCE = {"reference_latents": listed(normal(*STILL))}
CAMERA = {"camera_conditions": normal(24, 2, 64, 64)}
SCAIL = {**REFERENCE, **CLIP_VISION, "pose_video_latent": normal(16, 2, 4, 4)}

# fmt: off
WAN = dict(dim=32, num_heads=2, num_layers=2, ffn_dim=64, freq_dim=32, text_dim=TEXT)

ROWS = {
    "wan21": Family("WAN21_T2V", WAN, VIDEO),
    "wan21_i2v": Family("WAN21_I2V", WAN, VIDEO),
    "wan22": Family("WAN22_T2V", dict(WAN, in_dim=48), (48, 2, 8, 8)),
    # Wan 2.2's 14B models have no CLIP vision, so ComfyUI detects them as Wan 2.1's text-to-video model.
    "wan22_i2v": Family(
        "WAN21_T2V", dict(WAN, in_dim=36), VIDEO,
        extras=FIRST_FRAME,
    ),
    "wan_fun_control": Family("WAN21_FunControl2V", WAN, VIDEO, extras={"concat_latent_image": normal(32, 2, 8, 8)}),
    "wan22_fun_control": Family(
        "WAN21_T2V", dict(WAN, in_dim=52, in_dim_ref_conv=16), VIDEO,
        extras={
            "concat_latent_image": normal(32, 2, 8, 8),
            "concat_mask": first_frame_mask(4),
            "concat_mask_index": constant(16),
        },
    ),
    "wan_vace": Family(
        "WAN21_Vace", dict(WAN, vace_layers=2, vace_in_dim=96), VIDEO, fixed_size=True,
        extras={
            "vace_frames": listed(normal(32, 2, 8, 8)),
            "vace_mask": listed(first_frame_mask(64)),
            "vace_strength": constant([1.0]),
        },
    ),
    "wan21_camera": Family(
        "WAN21_Camera", WAN, VIDEO, fixed_size=True,
        extras={**CAMERA, **CLIP_VISION, "concat_latent_image": normal(*VIDEO)},
    ),
    "wan22_camera": Family("WAN22_Camera", WAN, VIDEO, extras={**CAMERA, **FIRST_FRAME}, fixed_size=True),
    "wan_s2v": Family(
        "WAN22_S2V", dict(WAN, audio_dim=16, audio_inject_layers=[0, 1]), VIDEO,
        extras={**REFERENCE, "audio_embed": normal(25, 16, 8)},
    ),
    "wan_humo": Family(
        "WAN21_HuMo", dict(WAN, in_dim=36), VIDEO, fixed_size=True,
        extras={**REFERENCE, "audio_embed": normal(2, 8, 5, 16)},
        parts={"comfy.ldm.wan.model.AudioProjModel": dict(channels=16, intermediate_dim=32, output_dim=1536)},
    ),
    # It has a face block for every five blocks, and reads faces of 512x512 pixels.
    "wan_animate": Family(
        "WAN22_Animate", dict(WAN, in_dim=36, num_layers=5), VIDEO, fixed_size=True,
        extras={
            **FIRST_FRAME,
            **CLIP_VISION,
            "pose_video_latent": normal(*STILL),
            "face_video_pixels": normal(3, 1, 512, 512),
        },
        parts={
            "comfy.ldm.wan.model_animate.ConvLayer": dict(in_channel=3, out_channel=3),
            "comfy.ldm.wan.model_animate.EqualConv2d": dict(in_channel=3),
        },
    ),
    "wan_animate2": Family(
        "WAN_Animate2", WAN, VIDEO, fixed_size=True,
        extras={**FIRST_FRAME, **CLIP_VISION, "pose_video_latent": normal(*STILL)},
    ),
    "wan_scail": Family("WAN21_SCAIL", WAN, VIDEO, extras=SCAIL, fixed_size=True),
    "wan_scail2": Family(
        "WAN21_SCAIL2", WAN, VIDEO, fixed_size=True,
        extras={**SCAIL, "driving_mask_28ch": normal(2, 28, 4, 4), "ref_mask_28ch": normal(3, 28, 8, 8)},
    ),
    "wan_dancer": Family(
        "WAN22_WanDancer", dict(WAN, audio_inject_layers=[0, 1], music_dim=32, music_latent_dim=32), VIDEO,
        extras={
            **FIRST_FRAME,
            **CLIP_VISION,
            "clip_vision_output_ref": vision(1280),
            "audio_embed": normal(5, 35),
            "fps": constant(30.0),
        },
    ),
    "relay_vsr": Family(
        "WAN22_RelayVSR", dict(WAN, in_dim=48, out_dim=48), (48, 2, 4, 4),
        extras={"lq_images": lambda n, g: torch.rand(2, 16, 16, 3, generator=g)},
        parts={"comfy.ldm.wan.model_vsr.RelayLQProjection": dict(hidden_dim=16, hidden_dim2=16)},
    ),
}
# fmt: on
