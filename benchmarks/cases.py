"""The models and inputs that steps are timed on: real architectures, random weights."""

from dataclasses import dataclass
from typing import Any

import comfy.model_management as management
import comfy.model_patcher
import comfy.supported_models
import torch
from torch import Tensor

from graft.nodes.datasets import DatasetFromLatents


@dataclass(frozen=True)
class Case:
    model: str  # a class in `comfy.supported_models`
    config: dict[str, Any]
    latent: tuple[int, ...]
    text: tuple[int, int]
    pooled: int
    rank: int

    def _empty(self, dtype: torch.dtype, device: torch.device, where: str) -> Any:
        kind = getattr(comfy.supported_models, self.model)
        config = kind(kind.unet_config | self.config)
        config.unet_config.update(self.config)
        compute = torch.float32 if device.type == "cpu" else torch.bfloat16
        config.set_inference_dtype(dtype, None if dtype == compute else compute)
        return comfy.model_patcher.ModelPatcher(config.get_model({}, device=where), device, torch.device("cpu"))

    def build(self, dtype: torch.dtype | None = None, **unused: Any) -> Any:
        """The MODEL. By default it is fp32 on a CPU and bf16 on a GPU."""
        device = management.get_torch_device()
        patcher = self._empty(dtype or (torch.float32 if device.type == "cpu" else torch.bfloat16), device, "cpu")
        generator = torch.Generator(device).manual_seed(0)
        for name, parameter in patcher.model.diffusion_model.named_parameters():
            noise = torch.randn(parameter.shape, generator=generator, device=device)
            scale = parameter[0].numel() ** -0.5 if parameter.ndim > 1 else 0.1
            parameter.data.copy_(noise.mul_(scale).add_(parameter.ndim == 1 and name.endswith("weight")))
        patcher.cached_patcher_init = (self.build, ())  # ComfyUI's trainer loads the model a second time
        return patcher

    def outline(self, dtype: torch.dtype, device: torch.device) -> Any:
        """A MODEL for tracing, whose weights all lie on the same zeros."""
        patcher = self._empty(dtype, device, "meta")
        network = patcher.model.diffusion_model
        zeros = torch.zeros(max(parameter.nbytes for parameter in network.parameters()), dtype=torch.uint8)
        network._apply(lambda tensor: zeros[: tensor.nbytes].view(tensor.dtype).view(tensor.shape))
        return patcher

    def data(self) -> Any:
        latent, text, pooled = self.inputs()
        return DatasetFromLatents.execute([{"samples": latent}], [[(text, {"pooled_output": pooled})]], ["train"])[0]

    def inputs(self) -> tuple[Tensor, Tensor, Tensor]:
        """A latent, its text and its pooled text."""
        generator = torch.Generator().manual_seed(1)
        latent, text, pooled = (
            torch.randn(1, *s, generator=generator) for s in (self.latent, self.text, [self.pooled])
        )
        return latent, text, pooled


def _flux(width: int, double: int, single: int, side: int, tokens: int, rank: int) -> Case:
    config = {
        "hidden_size": width,
        "num_heads": width // 128,
        "depth": double,
        "depth_single_blocks": single,
        "context_in_dim": width * 4 // 3,
        "vec_in_dim": 768,
        "in_channels": 16,
        "out_channels": 16,
        "patch_size": 2,
        "axes_dim": [16, 56, 56],
        "theta": 10000,
        "mlp_ratio": 4.0,
        "qkv_bias": True,
        "txt_ids_dims": [],
    }
    return Case("Flux", config, (16, side, side), (tokens, width * 4 // 3), 768, rank)


def _wan(width: int, layers: int, latent: tuple[int, int, int], tokens: int, rank: int) -> Case:
    config = {"dim": width, "ffn_dim": 6 * width, "num_heads": width // 128, "num_layers": layers, "text_dim": 1024}
    return Case("WAN21_T2V", config | {"in_dim": 16, "out_dim": 16}, (16, *latent), (tokens, 1024), 0, rank)


def _sdxl(width: int, depths: tuple[int, int], side: int, rank: int, context: int = 512, blocks: int = 1) -> Case:
    config = {
        "image_size": 32,
        "in_channels": 4,
        "out_channels": 4,
        "model_channels": width,
        "channel_mult": [1, 2, 4],
        "num_res_blocks": [blocks] * 3,
        "transformer_depth": [depth for depth in (0, *depths) for _ in range(blocks)],
        "transformer_depth_output": [depth for depth in (0, *depths) for _ in range(blocks + 1)],
        "transformer_depth_middle": depths[1],
        "context_dim": context,
        "num_head_channels": 64,
        "num_classes": "sequential",
        "use_spatial_transformer": True,
        "legacy": False,
    }
    return Case("SDXL", config, (4, side, side), (77, context), 1280, rank)


CASES = {
    # Keeps Flux.1's ratio of attention to linear work at 1024 px.
    "flux-small": _flux(512, 2, 4, side=52, tokens=96, rank=4),
    "flux-large": _flux(1024, 2, 4, side=72, tokens=192, rank=16),
    "wan-small": _wan(512, 4, (3, 30, 30), tokens=96, rank=4),
    "wan-large": _wan(768, 6, (5, 32, 32), tokens=192, rank=16),
    "flux-wide": _flux(1536, 1, 2, side=64, tokens=128, rank=16),
    "wan-wide": _wan(1536, 2, (3, 40, 40), tokens=128, rank=16),
    "sdxl-small": _sdxl(64, (1, 2), side=64, rank=4),
    "sdxl-large": _sdxl(128, (2, 4), side=72, rank=16),
    # All of SDXL's layers with almost no arithmetic: about the host's time, which bounds a step on a fast GPU.
    "sdxl-thin": _sdxl(32, (2, 10), side=8, rank=4, context=64, blocks=2),
    "sdxl": _sdxl(320, (2, 10), side=128, rank=16, context=2048, blocks=2),
    "flux.1": _flux(3072, 19, 38, side=128, tokens=512, rank=16),
    "qwen-image": Case("QwenImage", {"num_layers": 60}, (16, 1, 128, 128), (256, 3584), 0, rank=16),
    "qwen-block": Case("QwenImage", {"num_layers": 1}, (16, 1, 32, 32), (32, 3584), 0, rank=16),
    "flux-quick": _flux(512, 2, 4, side=32, tokens=48, rank=16),
    "flux-2gb": _flux(2048, 4, 8, side=16, tokens=32, rank=4),
}
