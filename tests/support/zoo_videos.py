"""The zoo's video models, other than Wan."""

# The configs are keyword arguments, and read best as such.
# ruff: noqa: C408

from zoo_rows import (
    COSMOS,
    H3,
    HUNYUAN,
    KANDINSKY,
    MASK,
    POOLED,
    TAGS,
    TEXT,
    VIDEO,
    Family,
    constant,
    first_frame_mask,
    normal,
    vision,
)

FIRST_FRAME = {"concat_latent_image": normal(16, 1, 8, 8)}

# fmt: off
LTX = dict(
    num_layers=2, num_attention_heads=2, attention_head_dim=16, cross_attention_dim=32, caption_channels=TEXT
)
COSMOS1 = dict(
    max_img_h=240, max_img_w=240, max_frames=128, out_channels=16, patch_spatial=2, patch_temporal=1,
    model_channels=48, num_heads=2, num_blocks=2, crossattn_emb_channels=TEXT, pos_emb_cls="rope3d",
    block_x_format="THWBD", affline_emb_norm=True, use_adaln_lora=True, adaln_lora_dim=16,
    extra_per_block_abs_pos_emb=True, extra_per_block_abs_pos_emb_type="learnable",
)
COGVIDEO = dict(
    num_attention_heads=2, attention_head_dim=16, num_layers=2, time_embed_dim=16, text_embed_dim=TEXT,
    use_rotary_positional_embeddings=True,
)
HUNYUAN15 = dict(
    HUNYUAN, in_channels=65, out_channels=32, patch_size=[1, 1, 1], vec_in_dim=None, guidance_embed=False, byt5=True,
    use_cond_type_embedding=True, vision_in_dim=16, meanflow_sum=True,
)

ROWS = {
    "ltxv": Family("LTXV", LTX, (128, 2, 4, 4), extras=MASK),
    "ltxav": Family(
        "LTXAV",
        dict(LTX, audio_num_attention_heads=2, audio_attention_head_dim=8, audio_cross_attention_dim=16,
             connector_num_attention_heads=2, connector_attention_head_dim=TEXT // 2, rope_type="split",
             use_middle_indices_grid=True, causal_temporal_positioning=True,
             av_ca_timestep_scale_multiplier=1000.0),
        (128, 2, 4, 4), audio=(8, 6, 16), extras={"unprocessed_ltxav_embeds": lambda n, g: True},
    ),
    "minimax_h3": Family("MiniMaxH3", H3, (24, 2, 8, 8), audio=(32, 2, 8), extras=TAGS),
    "hunyuan_video": Family("HunyuanVideo", HUNYUAN, VIDEO, pooled=POOLED),
    "hunyuan_video_i2v": Family(
        "HunyuanVideoI2V", dict(HUNYUAN, in_channels=33), VIDEO, pooled=POOLED, fixed_size=True,
        extras={"concat_latent_image": normal(*VIDEO), "concat_mask": first_frame_mask(1)},
    ),
    "skyreels_i2v": Family(
        "HunyuanVideoSkyreelsI2V", dict(HUNYUAN, in_channels=32), VIDEO, pooled=POOLED, extras=FIRST_FRAME
    ),
    "hunyuan_video15": Family(
        "HunyuanVideo15", HUNYUAN15, (32, 2, 4, 4),
        extras={
            "conditioning_byt5small": normal(3, 1472),
            "concat_latent_image": normal(32, 2, 4, 4),
            "concat_mask": first_frame_mask(1),
            "clip_vision_output": vision(16),
        },
    ),
    "hunyuan_video15_sr": Family(
        "HunyuanVideo15_SR_Distilled", dict(HUNYUAN15, in_channels=98, meanflow=True), (32, 2, 4, 4),
        extras={"concat_latent_image": normal(66, 2, 4, 4), "noise_augmentation": constant(0.7)},
    ),
    "cosmos": Family("CosmosT2V", COSMOS1, VIDEO, extras=MASK),
    "cosmos_i2v": Family("CosmosI2V", COSMOS1, VIDEO, extras=MASK),
    "cosmos_predict2_i2v": Family("CosmosI2VPredict2", dict(COSMOS, in_channels=17), VIDEO, extras=MASK),
    "cogvideox": Family("CogVideoX_T2V", COGVIDEO, VIDEO),
    # As CogVideoX 1.5, with patches that span two frames.
    "cogvideox_i2v": Family(
        "CogVideoX_I2V", dict(COGVIDEO, patch_size_t=2, ofs_embed_dim=16), VIDEO, extras=FIRST_FRAME
    ),
    "cogvideox_inpaint": Family(
        "CogVideoX_Inpaint", COGVIDEO, VIDEO, extras={"concat_latent_image": normal(32, 2, 8, 8)}
    ),
    "kandinsky5": Family("Kandinsky5", KANDINSKY, VIDEO, pooled=POOLED),
    # Its blocks assert an MLP width of 12288.
    "mochi": Family(
        "GenmoMochi",
        dict(depth=2, num_heads=2, hidden_size_x=32, hidden_size_y=16, mlp_ratio_x=384.0, in_channels=12,
             learn_sigma=False, qk_norm=True, qkv_bias=False, out_bias=True, posenc_preserve_area=True,
             timestep_scale=1000.0, use_t5=True, t5_feat_dim=TEXT),
        (12, 2, 8, 8), extras=MASK,
    ),
    "pan2": Family(
        "PAN2",
        dict(dim=32, num_heads=2, num_layers=2, mlp_ratio=2.0, text_dim=TEXT, num_refiner_layers=2,
             rope_axes_dim=(4, 6, 6)),
        (48, 2, 4, 4),
    ),
    "seedvr2": Family(
        "SeedVR2",
        dict(vid_dim=48, heads=2, head_dim=24, rope_dim=24, num_layers=2, mm_layers=1, txt_in_dim=TEXT, norm_eps=1e-5,
             mlp_type="swiglu", vid_out_norm=True),
        VIDEO, extras={"condition": normal(17, 2, 8, 8)}, fixed_size=True,
    ),
}
# fmt: on
