"""The zoo's transformers for pictures."""

# The configs are keyword arguments, and read best as such.
# ruff: noqa: C408

import torch
from zoo_rows import (
    COSMOS,
    H3,
    HUNYUAN,
    IMAGE,
    KANDINSKY,
    MASK,
    PACKED,
    POOLED,
    STILL,
    STREAMS,
    TAGS,
    TEXT,
    Family,
    constant,
    inpaint_mask,
    listed,
    normal,
    ones,
    per_token,
)


def key_value_cache(tokens: int, generator: torch.Generator) -> list[torch.Tensor]:
    """SenseNova's text encoder gives the keys or values of the prompt in each layer."""
    return [torch.randn(1, 8, tokens, 128, generator=generator) for _ in range(2)]


def prompt_ids(tokens: int, generator: torch.Generator) -> torch.Tensor:
    """HiDream-O1 embeds the prompt itself. The last token stands for the timestep."""
    return torch.cat([torch.randint(1000, (1, tokens), generator=generator), torch.tensor([[151673]])], dim=1)


PIXELS = (3, 16, 16)

# fmt: off
FLUX = dict(STREAMS, txt_ids_dims=[])
LUMINA = dict(
    dim=32, n_heads=2, n_layers=2, in_channels=16, cap_feat_dim=TEXT, qk_norm=True, multiple_of=16,
    axes_dims=[4, 6, 6], axes_lens=[300, 512, 512],
)
Z_IMAGE = dict(LUMINA, rope_theta=256.0, ffn_dim_multiplier=8 / 3, z_image_modulation=True, time_scale=1000.0)
# Z-Image's blocks expect a time embedding of min(dim, 256) channels, but it always makes 256.
Z_IMAGE_PARTS = {"comfy.ldm.lumina.model.TimestepEmbedder": dict(output_size=LUMINA["dim"])}
CHROMA = dict(FLUX, in_channels=64, out_channels=64, vec_in_dim=None, in_dim=64, out_dim=32, hidden_dim=48, n_layers=2)
HEADS = dict(num_layers=2, num_attention_heads=2, attention_head_dim=16)
IDEOGRAM = dict(HEADS, intermediate_size=64, adaln_dim=16, llm_features_dim=TEXT, mrope_section=[2, 2, 2])
PIXART = dict(hidden_size=32, num_heads=2, depth=2, caption_channels=TEXT, micro_condition=False, pe_interpolation=1)
PIXEL_DIT = dict(
    hidden_size=32, num_groups=2, pixel_hidden_size=8, pixel_attn_hidden_size=32, pixel_num_groups=2, patch_depth=2,
    patch_size=4, txt_embed_dim=TEXT,
)
# Its text lengths are part of the weights: it takes four BERT tokens or more, and four mT5 tokens.
HUNYUAN_DIT = dict(
    hidden_size=32, num_heads=2, depth=4, text_states_dim=TEXT, text_states_dim_t5=16, text_len=4, text_len_t5=4
)
MT5 = {**MASK, "conditioning_mt5xl": normal(4, 16), "attention_mask_mt5xl": lambda n, g: ones(4, g)}
HUNYUAN_IMAGE = dict(HUNYUAN, in_channels=64, out_channels=64, vec_in_dim=None)

ROWS = {
    "sd3": Family(
        "SD3",
        dict(depth=2, input_size=None, adm_in_channels=POOLED, num_patches=32 * 32, pos_embed_max_size=32,
             qk_norm="rms", context_embedder_config={
                 "target": "torch.nn.Linear", "params": {"in_features": TEXT, "out_features": 128}}),
        IMAGE, pooled=POOLED,
    ),
    "flux": Family("Flux", FLUX, IMAGE, pooled=POOLED),
    "flux_inpaint": Family(
        "FluxInpaint", dict(FLUX, in_channels=96), IMAGE, pooled=POOLED,
        extras={"concat_latent_image": normal(*IMAGE), "concat_mask": inpaint_mask},
    ),
    "flux_schnell": Family("FluxSchnell", FLUX, IMAGE, pooled=POOLED),
    "longcat": Family("LongCatImage", dict(FLUX, vec_in_dim=None, txt_ids_dims=[1, 2]), IMAGE),
    "flux2": Family(
        "Flux2",
        dict(FLUX, in_channels=128, out_channels=128, patch_size=1, axes_dim=[4, 4, 4, 4], mlp_ratio=3.0,
             theta=2000, vec_in_dim=None, guidance_embed=True, global_modulation=True, mlp_silu_act=True,
             qkv_bias=False, ops_bias=False, default_ref_method="index", ref_index_scale=10.0,
             txt_ids_dims=[3]),
        PACKED, extras=MASK,
    ),
    # Its head size and its text width are fixed.
    "flux3": Family("Flux3", dict(hidden_size=128, num_heads=1, depth=2, depth_single_blocks=2), PACKED, text=20480),
    "chroma": Family("Chroma", CHROMA, IMAGE),
    "chroma_radiance": Family(
        "ChromaRadiance",
        dict(CHROMA, in_channels=3, out_channels=3, patch_size=4, nerf_hidden_size=16, nerf_mlp_ratio=2, nerf_depth=2,
             nerf_max_freqs=2, nerf_tile_size=8, nerf_final_head_type="conv", nerf_embedder_dtype=torch.float32,
             use_x0=True, use_sequential_txt_ids=False),
        PIXELS,
    ),
    "qwen_image": Family(
        "QwenImage",
        dict(num_layers=2, num_attention_heads=2, attention_head_dim=16, axes_dims_rope=(4, 6, 6),
             joint_attention_dim=TEXT),
        STILL,
    ),
    "qwen_image21": Family(
        "QwenImage21",
        dict(num_layers=2, num_attention_heads=2, attention_head_dim=16, axes_dims_rope=(4, 6, 6),
             context_in_dim=TEXT),
        (64, 4, 4),
    ),
    "mage_flow": Family("MageFlow", dict(HEADS, axes_dims_rope=(4, 6, 6), joint_attention_dim=TEXT), (128, 4, 4)),
    "krea2": Family(
        "Krea2",
        dict(features=64, heads=2, kvheads=1, layers=2, multiplier=2, tdim=32, txtdim=16, txtlayers=3,
             txtheads=2, txtkvheads=2),
        STILL, text=3 * 16,
    ),
    "lumina2": Family("Lumina2", dict(LUMINA, n_kv_heads=1), IMAGE, extras=MASK),
    "z_image": Family("ZImage", dict(Z_IMAGE, pad_tokens_multiple=32), IMAGE, extras=MASK, parts=Z_IMAGE_PARTS),
    "z_image_pixel": Family(
        "ZImagePixelSpace",
        dict(Z_IMAGE, pad_tokens_multiple=32, in_channels=3, patch_size=4, decoder_in_channels=3 * 4 * 4,
             decoder_hidden_size=32, decoder_num_res_blocks=2, decoder_max_freqs=2, use_x0=True),
        PIXELS, extras=MASK, parts=Z_IMAGE_PARTS,
    ),
    "ming_image": Family(
        "MingImage", dict(Z_IMAGE, masked_pad_multiple=32), STILL, extras={"direct_context": per_token(32)},
        parts=Z_IMAGE_PARTS, latent_std=1 / 8,
    ),
    "cosmos_predict2": Family("CosmosT2IPredict2", COSMOS, STILL, extras=MASK),
    "anima": Family(
        "Anima", COSMOS, STILL,
        extras={
            **MASK,
            "t5xxl_ids": lambda n, g: torch.randint(32100, (n,), generator=g, dtype=torch.int),
            "t5xxl_weights": lambda n, g: torch.ones(n),
        },
        parts={"comfy.ldm.anima.model.LLMAdapter": dict(
            source_dim=TEXT, target_dim=TEXT, model_dim=TEXT, num_layers=2, num_heads=2)},
    ),
    "joyimage": Family(
        "JoyImage",
        dict(hidden_size=32, num_attention_heads=2, num_layers=2, rope_dim_list=[4, 6, 6], text_dim=TEXT),
        STILL, extras=MASK,
    ),
    "ernie": Family(
        "ErnieImage",
        dict(hidden_size=32, num_attention_heads=2, num_layers=2, ffn_hidden_size=64, text_in_dim=TEXT,
             rope_axes_dim=(4, 6, 6)),
        PACKED, extras=MASK,
    ),
    "ideogram4": Family("Ideogram4", IDEOGRAM, PACKED, extras=MASK),
    "ideogram46": Family(
        "Ideogram46", dict(IDEOGRAM, ref_in_channels=512), (128, 4, 4),
        extras={**MASK, "reference_latents": listed(normal(128, 4, 4))},
    ),
    # It divides by zero on latents of 32x32 or less.
    "pixart": Family("PixArtSigma", PIXART, (4, 36, 36)),
    # It splits its width in three for the picture's size and shape.
    "pixart_alpha": Family("PixArtAlpha", dict(PIXART, hidden_size=48, micro_condition=True), (4, 36, 36)),
    "hunyuan_dit": Family("HunyuanDiT", HUNYUAN_DIT, (4, 8, 8), extras=MT5),
    "hunyuan_dit1": Family(
        "HunyuanDiT1", dict(HUNYUAN_DIT, size_cond=True, use_style_cond=True), (4, 8, 8), extras=MT5
    ),
    "hunyuan_image21": Family(
        "HunyuanImage21", dict(HUNYUAN_IMAGE, patch_size=[1, 1], axes_dim=[8, 8], byt5=True), (64, 4, 4),
        extras={**MASK, "conditioning_byt5small": normal(3, 1472)},
    ),
    # Its VAE gives 32 channels, and its latent format joins two frames into 64.
    "hunyuan_image21_refiner": Family(
        "HunyuanImage21Refiner", dict(HUNYUAN_IMAGE, in_channels=128, patch_size=[1, 1, 1], meanflow=True),
        (32, 1, 4, 4),
        extras={**MASK, "concat_latent_image": normal(32, 1, 4, 4), "noise_augmentation": constant(0.1)},
    ),
    "aura_flow": Family(
        "AuraFlow",
        dict(dim=32, global_conddim=32, n_heads=2, n_layers=4, n_double_layers=2, cond_seq_dim=TEXT),
        (4, 8, 8),
    ),
    "hidream": Family(
        "HiDream",
        dict(num_attention_heads=2, attention_head_dim=16, axes_dims_rope=[8, 4, 4], num_layers=2,
             num_single_layers=2, in_channels=16, out_channels=16, patch_size=2, text_emb_dim=POOLED,
             caption_channels=[TEXT, TEXT], llama_layers=[0, 1, 2, 2]),
        IMAGE, pooled=POOLED,
        extras={"conditioning_llama3": lambda n, g: torch.randn(1, 3, n, TEXT, generator=g)},
    ),
    # It works on patches of 32x32 pixels.
    "hidream_o1": Family(
        "HiDreamO1",
        dict(text_config_overrides=dict(
                 hidden_size=32, intermediate_size=64, num_hidden_layers=2, num_attention_heads=2,
                 num_key_value_heads=1, head_dim=16, rope_dims=[4, 2, 2]),
             vision_config_overrides=dict(hidden_size=16, num_heads=2, intermediate_size=16, depth=1)),
        (3, 32, 64), extras={"text_input_ids": prompt_ids}, latent_std=0.25, gains={"x_embedder": 0.25},
    ),
    # Its width of 4096 and its heads are fixed.
    "sensenova": Family(
        "SenseNovaU15", {}, (3, 64, 64),
        extras={
            "prefix_keys": key_value_cache,
            "prefix_values": key_value_cache,
            "prefix_time": lambda n, g: torch.tensor([n]),
        },
        constants={"comfy.ldm.sensenova.model.NUM_LAYERS": 2, "comfy.ldm.sensenova.model.INTERMEDIATE_SIZE": 64},
    ),
    "pixel_dit": Family("PixelDiTT2I", PIXEL_DIT, PIXELS, extras=MASK),
    "pid": Family(
        "PiD", dict(PIXEL_DIT, lq_hidden_dim=32, lq_num_res_blocks=1, lq_interval=1), (3, 32, 32),
        extras={**MASK, "lq_latent": normal(16, 1, 1), "degrade_sigma": lambda n, g: torch.tensor([0.1])},
    ),
    "omnigen2": Family(
        "Omnigen2",
        dict(hidden_size=32, num_attention_heads=2, num_kv_heads=1, num_layers=2, multiple_of=16,
             axes_dim_rope=[4, 6, 6], text_feat_dim=TEXT, timestep_scale=1000.0),
        IMAGE, extras=MASK,
    ),
    "boogu": Family(
        "Boogu",
        dict(hidden_size=32, num_attention_heads=2, num_kv_heads=1, num_layers=2, num_double_stream_layers=2,
             multiple_of=16, axes_dim_rope=[4, 6, 6], instruction_feat_dim=TEXT),
        IMAGE, extras=MASK,
    ),
    "lens": Family(
        "Lens",
        dict(num_layers=2, num_attention_heads=2, attention_head_dim=16, axes_dims_rope=(4, 6, 6),
             enc_hidden_dim=TEXT // 2, multi_layer_encoder_feature=True, selected_layer_index=(0, 1)),
        PACKED, extras={**MASK, "num_layers_stacked": lambda n, g: 2},
    ),
    "kandinsky5_image": Family(
        "Kandinsky5Image", dict(KANDINSKY, visual_embed_dim=64, rope_scale_factor=(1.0, 1.0, 1.0)), IMAGE,
        pooled=POOLED,
    ),
    "minimax_h3_image": Family(
        "MiniMaxH3Image", dict(H3, pdd_steps=4, pdd_sigmas=[1.0, 0.9, 0.7, 0.4, 0.0]), (24, 1, 8, 8), extras=TAGS
    ),
    "moss_image": Family(
        "MOSSImage", dict(dim=32, ffn_dim=64, num_heads=2, num_layers=2, text_dim=TEXT), (128, 4, 4)
    ),
    # Its head size is fixed, and it is no narrower than its time embedding.
    "fibo2": Family(
        "Fibo2",
        dict(dim=256, n_heads=2, n_layers=2, injection_layers=[1], cap_feat_dim=TEXT, ffn_dim=64),
        (128, 4, 4), text=2 * TEXT,
    ),
}
# fmt: on
