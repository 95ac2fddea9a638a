"""The zoo's UNets."""

# The configs are keyword arguments, and read best as such.
# ruff: noqa: C408

import torch
from zoo_rows import (
    IMAGE,
    POOLED,
    TEXT,
    Extra,
    Family,
    constant,
    listed,
    normal,
    vision,
)


def v_prediction_marker():
    """ComfyUI tells SD 2.1's v-prediction checkpoints by the spread of this bias."""
    return {"output_blocks.11.1.transformer_blocks.0.norm1.bias": torch.tensor([-1.0, 1.0])}


def unclip(width: int) -> Extra:
    """What unCLIP Conditioning gives."""
    embed = vision(width)
    return listed(lambda n, g: {"clip_vision_output": embed(n, g), "strength": 1.0, "noise_augmentation": 0.1})


def camera_projection() -> dict[str, torch.Tensor]:
    """Zero123 projects a picture's embedding, with four numbers for the camera, to the UNet's text width."""
    return {"cc_projection.weight": torch.zeros(TEXT, TEXT + 4), "cc_projection.bias": torch.zeros(TEXT)}


LATENT = (4, 8, 8)
SOURCE = {"concat_latent_image": normal(*LATENT)}

# fmt: off
UNET = dict(
    image_size=32, in_channels=4, out_channels=4, model_channels=32, channel_mult=[1, 2],
    num_res_blocks=[1, 1], transformer_depth=[1, 1], transformer_depth_output=[1, 1, 1, 1],
    transformer_depth_middle=1, context_dim=TEXT, use_spatial_transformer=True, legacy=False,
)
SDXL = dict(
    UNET, num_head_channels=16, transformer_depth=[0, 2], transformer_depth_output=[0, 0, 2, 2],
    transformer_depth_middle=2, num_classes="sequential", adm_in_channels=POOLED + 6 * 256,
)
UNCLIP = dict(UNET, num_head_channels=16, num_classes="sequential")

ROWS = {
    "sd15": Family("SD15", dict(UNET, num_heads=2), (4, 8, 8), pooled=TEXT),
    "sd15_inpaint": Family("SD15", dict(UNET, num_heads=2, in_channels=9), (4, 8, 8), pooled=TEXT),
    "sd15_pix2pix": Family(
        "SD15_instructpix2pix", dict(UNET, num_heads=2, in_channels=8), LATENT, pooled=TEXT, extras=SOURCE
    ),
    "zero123": Family(
        "Stable_Zero123", dict(UNET, num_heads=2, in_channels=8), LATENT, text=TEXT + 4, extras=SOURCE,
        checkpoint=camera_projection,
    ),
    "sd21": Family(
        "SD20", dict(UNET, num_head_channels=16), (4, 8, 8), pooled=TEXT, checkpoint=v_prediction_marker
    ),
    "sd21_unclip_l": Family("SD21UnclipL", UNCLIP, LATENT, pooled=TEXT, extras={"unclip_conditioning": unclip(768)}),
    "sd21_unclip_h": Family("SD21UnclipH", UNCLIP, LATENT, pooled=TEXT, extras={"unclip_conditioning": unclip(1024)}),
    "sd_x4_upscaler": Family(
        "SD_X4Upscaler", dict(UNET, num_heads=2, in_channels=7, disable_self_attentions=[True, False]), LATENT,
        pooled=TEXT, extras={"concat_image": normal(3, 8, 8), "noise_augmentation": constant(0.1)},
    ),
    "sdxl": Family("SDXL", SDXL, LATENT, pooled=POOLED),
    "sdxl_pix2pix": Family("SDXL_instructpix2pix", dict(SDXL, in_channels=8), LATENT, pooled=POOLED, extras=SOURCE),
    "sdxl_refiner": Family("SDXLRefiner", dict(SDXL, adm_in_channels=POOLED + 5 * 256), LATENT, pooled=POOLED),
    # SDXL's distilled models have no attention in their middle block, or no middle block.
    "ssd_1b": Family("SSD1B", dict(SDXL, transformer_depth_middle=-1), LATENT, pooled=POOLED),
    "segmind_vega": Family("Segmind_Vega", dict(SDXL, transformer_depth_middle=-1), LATENT, pooled=POOLED),
    "koala_700m": Family("KOALA_700M", dict(SDXL, transformer_depth_middle=-2), LATENT, pooled=POOLED),
    "koala_1b": Family("KOALA_1B", SDXL, LATENT, pooled=POOLED),
    "stable_cascade_c": Family(
        "Stable_Cascade_C",
        dict(c_cond=32, c_hidden=[32, 32], nhead=[2, 2], blocks=[[2, 2], [2, 2]], c_clip_text=TEXT,
             c_clip_text_pooled=POOLED),
        IMAGE, pooled=POOLED,
    ),
    "stable_cascade_b": Family(
        "Stable_Cascade_B",
        dict(c_cond=32, c_hidden=[32, 32], nhead=[-1, 2], blocks=[[1, 2], [2, 1]], block_repeat=[[1, 1], [2, 1]],
             level_config=["CT", "CTA"], c_clip=POOLED),
        LATENT, pooled=POOLED, extras={"stable_cascade_prior": normal(16, 2, 2)},
    ),
}
# fmt: on
