"""The zoo's models for 3D shapes. Their text is the embedding of a picture."""

# The configs are keyword arguments, and read best as such.
# ruff: noqa: C408

from dataclasses import replace

import torch
from zoo_rows import (
    TEXT,
    Family,
    constant,
    listed,
    normal,
    per_token,
)


def voxels(tokens: int, generator: torch.Generator) -> torch.Tensor:
    """The coordinates of eight occupied cells in a grid of 4x4x4."""
    cells = torch.randperm(64, generator=generator)[:8].sort().values
    return torch.stack(torch.unravel_index(cells, (4, 4, 4)), dim=1).int()


def numbered_voxels(tokens: int, generator: torch.Generator) -> torch.Tensor:
    """With the number of their sample in front."""
    return torch.nn.functional.pad(voxels(tokens, generator), (1, 0))


# fmt: off
HUNYUAN3D = dict(hidden_size=32, num_heads=2, depth=2, depth_single_blocks=2, context_in_dim=TEXT)
TRELLIS = dict(resolution=64, model_channels=48, cond_channels=TEXT, num_blocks=2, num_heads=2, mlp_ratio=2.0)
# It clamps its output to [-1, 1]. The gain keeps it away from that kink, where finite differences mean nothing.
DIRECT3D = Family(
    "Direct3DV3", dict(hidden_size=48, num_heads=2, context_dim=TEXT, depth=3), (512, 8, 1),
    extras={"direct3d_coords": voxels, "direct3d_coord_counts": constant([8]), "direct3d_resolution": constant(32)},
    fixed_size=True, latent_std=0.1, gains={"decoder.final_layer": 0.25},
)

ROWS = {
    "hunyuan3d2": Family("Hunyuan3Dv2", HUNYUAN3D, (64, 16)),
    "hunyuan3d2_mini": Family("Hunyuan3Dv2mini", dict(HUNYUAN3D, guidance_embed=True), (64, 16)),
    "hunyuan3d21": Family(
        "Hunyuan3Dv2_1",
        dict(hidden_size=32, num_heads=2, depth=3, context_dim=TEXT, num_moe_layers=1, num_experts=4,
             guidance_cond_proj_dim=None),
        (64, 16),
    ),
    # The second stream is the camera.
    "triposplat": Family(
        "TripoSplat",
        dict(q_token_length=16, model_channels=48, num_head_channels=24, cond_channels=TEXT, num_blocks=2),
        (16, 16), audio=(1, 5), extras={"reference_latents": listed(normal(128, 2, 2))}, fixed_size=True,
    ),
    # It has a network for each stage, and the conditioning says which one runs. This is the shape's first.
    "trellis2": Family(
        "Trellis2", TRELLIS, (32, 8, 1), fixed_size=True,
        extras={
            "embeds": per_token(TEXT),
            "trellis2_generation_mode": constant("shape_generation_512"),
            "trellis2_coords": numbered_voxels,
            "trellis2_coord_counts": lambda n, g: torch.tensor([8]),
        },
    ),
    "direct3d": DIRECT3D,
    "direct3d_11": replace(DIRECT3D, model="Direct3DV3_1_1", config=dict(DIRECT3D.config, depth=4)),
}
# fmt: on
