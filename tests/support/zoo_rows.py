"""What a row of the zoo's tables is, and the pieces that several tables share."""

# The configs are keyword arguments, and read best as such.
# ruff: noqa: C408

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import comfy.clip_vision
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
    # What else the text encoder and the family's own nodes give, each made from the token count and a generator.
    extras: dict[str, Extra] = field(default_factory=dict)
    # The checkpoint tensors that `get_model` itself reads.
    checkpoint: Callable[[], dict[str, torch.Tensor]] = dict
    # Arguments for submodule classes, by import path, whose size no `unet_config` key reaches.
    parts: dict[str, dict[str, Any]] = field(default_factory=dict)
    # Values for module constants, by import path, while the model is built.
    constants: dict[str, Any] = field(default_factory=dict)
    # How many blocks to keep of each list, by its path in the network, whose length is written into the model.
    depths: dict[str, int] = field(default_factory=dict)
    # Whether one of its extras has to be of the latent's size, so that the latent cannot be stretched.
    fixed_size: bool = False
    # Smaller where real latents are. A large loss would drown finite differences in its rounding.
    latent_std: float = 1.0
    # Factors for the random parameters of submodules, by their path in the network.
    gains: dict[str, float] = field(default_factory=dict)


def ones(tokens: int, generator: torch.Generator) -> torch.Tensor:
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


def per_token(width: int) -> Extra:
    return lambda tokens, generator: torch.randn(1, tokens, width, generator=generator)


def vision(width: int) -> Extra:
    """What CLIP Vision Encode gives."""

    def make(tokens: int, generator: torch.Generator) -> comfy.clip_vision.Output:
        output = comfy.clip_vision.Output()
        output["last_hidden_state"] = torch.randn(1, 4, width, generator=generator)
        output["penultimate_hidden_states"] = torch.randn(1, 4, width, generator=generator)
        output["image_embeds"] = torch.randn(1, width, generator=generator)
        return output

    return make


MASK = {"attention_mask": ones}
TAGS = {"minimax_token_tags": lambda n, g: torch.ones(n, dtype=torch.long)}
IMAGE = (16, 8, 8)
STILL = (16, 1, 8, 8)
VIDEO = (16, 2, 8, 8)
PACKED = (128, 8, 8)

# fmt: off
STREAMS = dict(
    hidden_size=32, num_heads=2, axes_dim=[4, 6, 6], depth=2, depth_single_blocks=2, mlp_ratio=4.0,
    in_channels=16, out_channels=16, patch_size=2, context_in_dim=TEXT, vec_in_dim=POOLED, theta=10000,
    qkv_bias=True,
)
COSMOS = dict(
    model_channels=48, num_heads=2, num_blocks=2, crossattn_emb_channels=TEXT, in_channels=16,
    out_channels=16, patch_spatial=2, patch_temporal=1, max_img_h=240, max_img_w=240, max_frames=128,
    pos_emb_cls="rope3d", pos_emb_learnable=True, use_adaln_lora=True, adaln_lora_dim=16,
    rope_h_extrapolation_ratio=4.0, rope_w_extrapolation_ratio=4.0, rope_enable_fps_modulation=False,
)
HUNYUAN = dict(
    STREAMS, patch_size=[1, 2, 2], theta=256, guidance_embed=True, byt5=False, meanflow=False, meanflow_sum=False,
    use_cond_type_embedding=False, vision_in_dim=None,
)
KANDINSKY = dict(
    model_dim=32, ff_dim=64, time_dim=16, axes_dims=(4, 6, 6), num_visual_blocks=2, in_text_dim=TEXT,
    in_text_dim2=POOLED,
)
H3 = dict(
    hidden_size=32, num_layers=2, num_attention_heads=2, attention_head_dim=16, ffn_hidden_size=64, text_dim=TEXT,
    time_embed_hidden_size=32, time_embed_dim=16, rope_inv_freq_len=2,
)
# fmt: on
