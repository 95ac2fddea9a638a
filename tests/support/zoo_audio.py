"""The zoo's audio models."""

# The configs are keyword arguments, and read best as such.
# ruff: noqa: C408

import torch
from comfy.text_encoders.qwen35 import Qwen35Config
from zoo_rows import (
    TEXT,
    Family,
    per_token,
)


def seconds_embedders():
    """Stable Audio loads its two duration embedders as it is built; the zoo fills them afterwards."""
    shapes = {"0.weights": (128,), "1.weight": (768, 257), "1.bias": (768,)}
    return {
        f"conditioner.conditioners.{name}.embedder.embedding.{key}": torch.zeros(shape)
        for name in ("seconds_start", "seconds_total")
        for key, shape in shapes.items()
    }


def stable_audio3_conditioners() -> dict[str, torch.Tensor]:
    shapes = {
        "seconds_total.embedder.embedding.1.weight": (768, 256),
        "seconds_total.embedder.embedding.1.bias": (768,),
        "prompt.padding_embedding": (768,),
    }
    return {f"conditioner.conditioners.{key}": torch.zeros(shape) for key, shape in shapes.items()}


# fmt: off
NARROW_QWEN = Qwen35Config(
    intermediate_size=16, num_attention_heads=1, num_key_value_heads=1, head_dim=64, linear_num_key_heads=1,
    linear_num_value_heads=1, linear_key_head_dim=16, linear_value_head_dim=16, partial_rotary_factor=1.0,
)

ROWS = {
    "stable_audio": Family(
        "StableAudio", dict(embed_dim=64, num_heads=1, depth=2, project_cond_tokens=True), (64, 32),
        text=768, checkpoint=seconds_embedders,
    ),
    "stable_audio3": Family(
        "StableAudio3",
        dict(embed_dim=64, num_heads=1, depth=2, project_cond_tokens=True, io_channels=256, global_cond_dim=768,
             global_cond_type="adaLN", timestep_features_type="expo", norm_type="rms_norm", num_memory_tokens=4,
             attn_kwargs={"qk_norm": "rms", "differential": True}, local_add_cond_dim=257),
        (256, 32), text=768, checkpoint=stable_audio3_conditioners,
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
    # Its width of 2048 is fixed. Its blocks take turns at two kinds of attention, and those after the 18th are
    # refiners, whose heads must fill that width.
    "ace_music_flash": Family(
        "AceMusicFlash", {}, (128, 8), text=1024,
        extras={"lyrics": per_token(1024), "audio_codes": lambda n, g: torch.randint(32768, (1, 8), generator=g)},
        parts={
            "comfy.ldm.ace.music_flash.Qwen35Config": dict(intermediate_size=16, num_hidden_layers=20),
            "comfy.ldm.ace.music_flash.Qwen35TransformerBlock": dict(config=NARROW_QWEN),
        },
        gains={f"layers.{index}": 0.25 for index in range(18)},  # So many random blocks would be chaotic.
    ),
    # Its width of 2048 is fixed. It reads eight layers of its language model for each frame.
    "minimax_music3": Family(
        "MiniMaxMusic3", {}, (128, 16), text=8 * 4096,
        extras={"conditioning_scale": lambda n, g: torch.ones(1, 1, 1)},
        parts={"comfy.ldm.minimax_music.dit.TransformerBlock": dict(inner_dim=64)},
        depths={"diffusion_transformer.transformer.layers": 2},
    ),
    # Its text is the prompt's keys and values in each layer. It makes the 16 frames in two chunks.
    "yue2": Family(
        "YuE2",
        dict(config=dict(hidden_size=32, intermediate_size=64, num_hidden_layers=2, num_attention_heads=2,
                         num_key_value_heads=1, max_position_embeddings=64)),
        (64, 16), text=2 * 2 * 128, extras={"yue2_chunks": lambda n, g: ((0, 8, 0, n // 2), (8, 16, n // 2, n))},
        fixed_size=True,
    ),
}
# fmt: on
