"""What each model in the zoo is made of: its ComfyUI class, a tiny config, and the shape of its inputs."""

# The configs are keyword arguments, and read best as such.
# ruff: noqa: C408

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import comfy.supported_models
import torch

TEXT = 24  # The width of text embeddings, wherever ComfyUI lets us choose it.
POOLED = 16

type Shape = tuple[int, ...]
type Extra = Callable[[int, torch.Generator], Any]


@dataclass(frozen=True)
class Family:
    model: str  # A class in `comfy.supported_models`.
    config: dict[str, Any]  # Laid over that class's own `unet_config`.
    latent: Shape  # Without the batch axis.
    audio: Shape | None = None  # The second stream of a nested latent.
    text: int = TEXT
    pooled: int | None = None
    # What else the text encoder returns, each made from the token count and a generator.
    extras: dict[str, Extra] = field(default_factory=dict)
    # The checkpoint tensors that `get_model` itself reads.
    checkpoint: Callable[[], dict[str, torch.Tensor]] = dict
    # Arguments for submodule classes, by import path, whose size no `unet_config` key reaches.
    parts: dict[str, dict[str, Any]] = field(default_factory=dict)
    # Whether one of its extras has to be of the latent's size, so that the latent cannot be stretched.
    fixed_size: bool = False


def ones(tokens, generator):
    return torch.ones(1, tokens, dtype=torch.long)


def normal(*shape: int) -> Extra:
    return lambda tokens, generator: torch.randn(1, *shape, generator=generator)


def constant(value: object) -> Extra:
    return lambda tokens, generator: value


def listed(extra: Extra) -> Extra:
    return lambda tokens, generator: [extra(tokens, generator)]


def first_frame_mask(channels: int) -> Extra:
    """For a latent of the size of VIDEO: 0 on the frame that is given, and 1 on the other."""
    return lambda tokens, generator: torch.arange(2.0).view(1, 1, 2, 1, 1).repeat(1, channels, 1, 8, 8)


def inpaint_mask(tokens: int, generator: torch.Generator) -> torch.Tensor:
    return torch.rand(1, 1, 64, 64, generator=generator).round()


def stable_audio3_conditioners() -> dict[str, torch.Tensor]:
    shapes = {
        "seconds_total.embedder.embedding.1.weight": (768, 256),
        "seconds_total.embedder.embedding.1.bias": (768,),
        "prompt.padding_embedding": (768,),
    }
    return {f"conditioner.conditioners.{key}": torch.zeros(shape) for key, shape in shapes.items()}


def seconds_embedders():
    """Stable Audio loads its two duration embedders as it is built; the zoo fills them afterwards."""
    shapes = {"0.weights": (128,), "1.weight": (768, 257), "1.bias": (768,)}
    return {
        f"conditioner.conditioners.{name}.embedder.embedding.{key}": torch.zeros(shape)
        for name in ("seconds_start", "seconds_total")
        for key, shape in shapes.items()
    }


def v_prediction_marker():
    """ComfyUI tells SD 2.1's v-prediction checkpoints by the spread of this bias."""
    return {"output_blocks.11.1.transformer_blocks.0.norm1.bias": torch.tensor([-1.0, 1.0])}


MASK = {"attention_mask": ones}
IMAGE = (16, 8, 8)
STILL = (16, 1, 8, 8)
VIDEO = (16, 2, 8, 8)
PACKED = (128, 8, 8)

# fmt: off
UNET = dict(
    image_size=32, in_channels=4, out_channels=4, model_channels=32, channel_mult=[1, 2],
    num_res_blocks=[1, 1], transformer_depth=[1, 1], transformer_depth_output=[1, 1, 1, 1],
    transformer_depth_middle=1, context_dim=TEXT, use_spatial_transformer=True, legacy=False,
)
STREAMS = dict(
    hidden_size=32, num_heads=2, axes_dim=[4, 6, 6], depth=2, depth_single_blocks=2, mlp_ratio=4.0,
    in_channels=16, out_channels=16, patch_size=2, context_in_dim=TEXT, vec_in_dim=POOLED, theta=10000,
    qkv_bias=True,
)
FLUX = dict(STREAMS, txt_ids_dims=[])
LUMINA = dict(
    dim=32, n_heads=2, n_layers=2, in_channels=16, cap_feat_dim=TEXT, qk_norm=True, multiple_of=16,
    axes_dims=[4, 6, 6], axes_lens=[300, 512, 512],
)
WAN = dict(dim=32, num_heads=2, num_layers=2, ffn_dim=64, freq_dim=32, text_dim=TEXT)
LTX = dict(
    num_layers=2, num_attention_heads=2, attention_head_dim=16, cross_attention_dim=32, caption_channels=TEXT
)
COSMOS = dict(
    model_channels=48, num_heads=2, num_blocks=2, crossattn_emb_channels=TEXT, in_channels=16,
    out_channels=16, patch_spatial=2, patch_temporal=1, max_img_h=240, max_img_w=240, max_frames=128,
    pos_emb_cls="rope3d", pos_emb_learnable=True, use_adaln_lora=True, adaln_lora_dim=16,
    rope_h_extrapolation_ratio=4.0, rope_w_extrapolation_ratio=4.0, rope_enable_fps_modulation=False,
)

CORE = [
    "sd15", "sdxl", "sd3", "flux", "flux2", "qwen_image", "krea2", "z_image", "wan21", "ltxv",
    "cosmos_predict2", "stable_audio",
]

ROWS = {
    "sd15": Family("SD15", dict(UNET, num_heads=2), (4, 8, 8), pooled=TEXT),
    "sdxl": Family(
        "SDXL",
        dict(UNET, num_head_channels=16, transformer_depth=[0, 2], transformer_depth_output=[0, 0, 2, 2],
             transformer_depth_middle=2, num_classes="sequential", adm_in_channels=POOLED + 6 * 256),
        (4, 8, 8), pooled=POOLED,
    ),
    "sd3": Family(
        "SD3",
        dict(depth=2, input_size=None, adm_in_channels=POOLED, num_patches=32 * 32, pos_embed_max_size=32,
             qk_norm="rms", context_embedder_config={
                 "target": "torch.nn.Linear", "params": {"in_features": TEXT, "out_features": 128}}),
        IMAGE, pooled=POOLED,
    ),
    "flux": Family("Flux", FLUX, IMAGE, pooled=POOLED),
    "flux2": Family(
        "Flux2",
        dict(FLUX, in_channels=128, out_channels=128, patch_size=1, axes_dim=[4, 4, 4, 4], mlp_ratio=3.0,
             theta=2000, vec_in_dim=None, guidance_embed=True, global_modulation=True, mlp_silu_act=True,
             qkv_bias=False, ops_bias=False, default_ref_method="index", ref_index_scale=10.0,
             txt_ids_dims=[3]),
        PACKED, extras=MASK,
    ),
    "qwen_image": Family(
        "QwenImage",
        dict(num_layers=2, num_attention_heads=2, attention_head_dim=16, axes_dims_rope=(4, 6, 6),
             joint_attention_dim=TEXT),
        STILL,
    ),
    "krea2": Family(
        "Krea2",
        dict(features=64, heads=2, kvheads=1, layers=2, multiplier=2, tdim=32, txtdim=16, txtlayers=3,
             txtheads=2, txtkvheads=2),
        STILL, text=3 * 16,
    ),
    "z_image": Family(
        "ZImage",
        dict(LUMINA, rope_theta=256.0, ffn_dim_multiplier=8 / 3, z_image_modulation=True, time_scale=1000.0,
             pad_tokens_multiple=32),
        IMAGE, extras=MASK,
        # Its blocks expect a time embedding of min(dim, 256) channels, but it always makes 256.
        parts={"comfy.ldm.lumina.model.TimestepEmbedder": dict(output_size=LUMINA["dim"])},
    ),
    "wan21": Family("WAN21_T2V", WAN, VIDEO),
    "ltxv": Family("LTXV", LTX, (128, 2, 4, 4), extras=MASK),
    "cosmos_predict2": Family("CosmosT2IPredict2", COSMOS, STILL, extras=MASK),
    "stable_audio": Family(
        "StableAudio", dict(embed_dim=64, num_heads=1, depth=2, project_cond_tokens=True), (64, 32),
        text=768, checkpoint=seconds_embedders,
    ),
    "sd15_inpaint": Family("SD15", dict(UNET, num_heads=2, in_channels=9), (4, 8, 8), pooled=TEXT),
    "sd21": Family(
        "SD20", dict(UNET, num_head_channels=16), (4, 8, 8), pooled=TEXT, checkpoint=v_prediction_marker
    ),
    "stable_cascade_c": Family(
        "Stable_Cascade_C",
        dict(c_cond=32, c_hidden=[32, 32], nhead=[2, 2], blocks=[[2, 2], [2, 2]], c_clip_text=TEXT,
             c_clip_text_pooled=POOLED),
        IMAGE, pooled=POOLED,
    ),
    "chroma": Family(
        "Chroma",
        dict(FLUX, in_channels=64, out_channels=64, vec_in_dim=None, in_dim=64, out_dim=32, hidden_dim=48,
             n_layers=2),
        IMAGE,
    ),
    "hunyuan_video": Family(
        "HunyuanVideo",
        dict(STREAMS, patch_size=[1, 2, 2], theta=256, guidance_embed=True, byt5=False, meanflow=False,
             meanflow_sum=False, use_cond_type_embedding=False, vision_in_dim=None),
        VIDEO, pooled=POOLED,
    ),
    "lumina2": Family("Lumina2", dict(LUMINA, n_kv_heads=1), IMAGE, extras=MASK),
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
    "ace_step": Family(
        "ACEStep",
        dict(num_layers=2, inner_dim=32, num_attention_heads=2, attention_head_dim=16, mlp_ratio=2.5,
             max_position=512, text_embedding_dim=TEXT, lyric_hidden_size=32, lyric_encoder_vocab_size=64,
             ssl_latent_dims=[16, 16]),
        (8, 16, 16),
        extras={"conditioning_lyrics": lambda n, g: torch.randint(1, 64, (1, n), generator=g)},
        parts={"comfy.ldm.ace.model.LyricEncoder": dict(
            output_size=32, attention_heads=2, linear_units=64, num_blocks=2)},
    ),
    "ace_step15": Family(
        "ACEStep15",
        dict(hidden_size=32, intermediate_size=64, num_heads=2, num_kv_heads=1, head_dim=16,
             num_dit_layers=2, num_lyric_layers=2, num_timbre_layers=2, text_hidden_dim=TEXT, fsq_dim=32,
             encoder_hidden_size=32, encoder_intermediate_size=64, encoder_num_heads=2),
        (64, 20),
        extras={"conditioning_lyrics": lambda n, g: torch.randn(1, n, TEXT, generator=g)},
    ),
    "ltxav": Family(
        "LTXAV",
        dict(LTX, audio_num_attention_heads=2, audio_attention_head_dim=8, audio_cross_attention_dim=16,
             connector_num_attention_heads=2, connector_attention_head_dim=TEXT // 2, rope_type="split",
             use_middle_indices_grid=True, causal_temporal_positioning=True,
             av_ca_timestep_scale_multiplier=1000.0),
        (128, 2, 4, 4), audio=(8, 6, 16), extras={"unprocessed_ltxav_embeds": lambda n, g: True},
    ),
    "minimax_h3": Family(
        "MiniMaxH3",
        dict(hidden_size=32, num_layers=2, num_attention_heads=2, attention_head_dim=16, ffn_hidden_size=64,
             text_dim=TEXT, time_embed_hidden_size=32, time_embed_dim=16, rope_inv_freq_len=2),
        (24, 2, 8, 8), audio=(32, 2, 8),
        extras={"minimax_token_tags": lambda n, g: torch.ones(n, dtype=torch.long)},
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
    "ideogram4": Family(
        "Ideogram4",
        dict(num_layers=2, num_attention_heads=2, attention_head_dim=16, intermediate_size=64, adaln_dim=16,
             llm_features_dim=TEXT, mrope_section=[2, 2, 2]),
        PACKED, extras=MASK,
    ),
    # It divides by zero on latents of 32x32 or less.
    "pixart": Family(
        "PixArtSigma",
        dict(hidden_size=32, num_heads=2, depth=2, caption_channels=TEXT, micro_condition=False,
             pe_interpolation=1),
        (4, 36, 36),
    ),
    # Its text lengths are part of the weights: it takes four BERT tokens or more, and four mT5 tokens.
    "hunyuan_dit": Family(
        "HunyuanDiT",
        dict(hidden_size=32, num_heads=2, depth=4, text_states_dim=TEXT, text_states_dim_t5=16, text_len=4,
             text_len_t5=4),
        (4, 8, 8),
        extras={
            **MASK,
            "conditioning_mt5xl": lambda n, g: torch.randn(1, 4, 16, generator=g),
            "attention_mask_mt5xl": lambda n, g: ones(4, g),
        },
    ),
    "aura_flow": Family(
        "AuraFlow",
        dict(dim=32, global_conddim=32, n_heads=2, n_layers=4, n_double_layers=2, cond_seq_dim=TEXT),
        (4, 8, 8),
    ),
    "cogvideox": Family(
        "CogVideoX_T2V",
        dict(num_attention_heads=2, attention_head_dim=16, num_layers=2, time_embed_dim=16,
             text_embed_dim=TEXT, use_rotary_positional_embeddings=True),
        VIDEO,
    ),
    "hidream": Family(
        "HiDream",
        dict(num_attention_heads=2, attention_head_dim=16, axes_dims_rope=[8, 4, 4], num_layers=2,
             num_single_layers=2, in_channels=16, out_channels=16, patch_size=2, text_emb_dim=POOLED,
             caption_channels=[TEXT, TEXT], llama_layers=[0, 1, 2, 2]),
        IMAGE, pooled=POOLED,
        extras={"conditioning_llama3": lambda n, g: torch.randn(1, 3, n, TEXT, generator=g)},
    ),
    "omnigen2": Family(
        "Omnigen2",
        dict(hidden_size=32, num_attention_heads=2, num_kv_heads=1, num_layers=2, multiple_of=16,
             axes_dim_rope=[4, 6, 6], text_feat_dim=TEXT, timestep_scale=1000.0),
        IMAGE, extras=MASK,
    ),
    "kandinsky5": Family(
        "Kandinsky5",
        dict(model_dim=32, ff_dim=64, time_dim=16, axes_dims=(4, 6, 6), num_visual_blocks=2,
             in_text_dim=TEXT, in_text_dim2=POOLED),
        VIDEO, pooled=POOLED,
    ),
    # Its blocks assert an MLP width of 12288.
    "mochi": Family(
        "GenmoMochi",
        dict(depth=2, num_heads=2, hidden_size_x=32, hidden_size_y=16, mlp_ratio_x=384.0, in_channels=12,
             learn_sigma=False, qk_norm=True, qkv_bias=False, out_bias=True, posenc_preserve_area=True,
             timestep_scale=1000.0, use_t5=True, t5_feat_dim=TEXT),
        (12, 2, 8, 8), extras=MASK,
    ),
    "lens": Family(
        "Lens",
        dict(num_layers=2, num_attention_heads=2, attention_head_dim=16, axes_dims_rope=(4, 6, 6),
             enc_hidden_dim=TEXT // 2, multi_layer_encoder_feature=True, selected_layer_index=(0, 1)),
        PACKED, extras={**MASK, "num_layers_stacked": lambda n, g: 2},
    ),
    "wan21_i2v": Family("WAN21_I2V", WAN, VIDEO),
    "wan22": Family("WAN22_T2V", dict(WAN, in_dim=48), (48, 2, 8, 8)),
    # Its head size and its text width are fixed.
    "flux3": Family("Flux3", dict(hidden_size=128, num_heads=1, depth=2, depth_single_blocks=2), PACKED, text=20480),
    "qwen_image21": Family(
        "QwenImage21",
        dict(num_layers=2, num_attention_heads=2, attention_head_dim=16, axes_dims_rope=(4, 6, 6),
             context_in_dim=TEXT),
        (64, 4, 4),
    ),
    "flux_inpaint": Family(
        "FluxInpaint", dict(FLUX, in_channels=96), IMAGE, pooled=POOLED,
        extras={"concat_latent_image": normal(*IMAGE), "concat_mask": inpaint_mask},
    ),
    "wan_fun_control": Family("WAN21_FunControl2V", WAN, VIDEO, extras={"concat_latent_image": normal(32, 2, 8, 8)}),
    "wan_vace": Family(
        "WAN21_Vace", dict(WAN, vace_layers=2, vace_in_dim=96), VIDEO, fixed_size=True,
        extras={
            "vace_frames": listed(normal(32, 2, 8, 8)),
            "vace_mask": listed(first_frame_mask(64)),
            "vace_strength": constant([1.0]),
        },
    ),
    # Wan 2.2's 14B models have no CLIP vision, so ComfyUI detects them as Wan 2.1's text-to-video model.
    "wan22_i2v": Family(
        "WAN21_T2V", dict(WAN, in_dim=36), VIDEO,
        extras={"concat_latent_image": normal(*VIDEO), "concat_mask": first_frame_mask(1)},
    ),
    "wan22_fun_control": Family(
        "WAN21_T2V", dict(WAN, in_dim=52, in_dim_ref_conv=16), VIDEO,
        extras={
            "concat_latent_image": normal(32, 2, 8, 8),
            "concat_mask": first_frame_mask(4),
            "concat_mask_index": constant(16),
        },
    ),
    "stable_audio3": Family(
        "StableAudio3",
        dict(embed_dim=64, num_heads=1, depth=2, project_cond_tokens=True, io_channels=256, global_cond_dim=768,
             global_cond_type="adaLN", timestep_features_type="expo", norm_type="rms_norm", num_memory_tokens=4,
             attn_kwargs={"qk_norm": "rms", "differential": True}, local_add_cond_dim=257),
        (256, 32), text=768, checkpoint=stable_audio3_conditioners,
    ),
}

# Those that the running ComfyUI has.
FAMILIES = {name: row for name, row in ROWS.items() if hasattr(comfy.supported_models, row.model)}

# The least that a file must hold for ComfyUI's detection to read the same model back from it.
FILE_CONFIGS = {
    "sd15": dict(
        model_channels=320, context_dim=768, num_heads=8, channel_mult=[1], num_res_blocks=[1],
        transformer_depth=[1], transformer_depth_output=[0, 0], transformer_depth_middle=-2,
    ),
    "flux": dict(hidden_size=128, axes_dim=[16, 56, 56]),
}
# fmt: on
