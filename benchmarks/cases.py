"""The models and inputs that steps are timed on: real architectures, random weights."""

from dataclasses import dataclass
from typing import Any

import comfy.model_management as management
import comfy.model_patcher
import comfy.supported_models
import torch
from torch import Tensor


@dataclass(frozen=True)
class Case:
    model: str  # a class in `comfy.supported_models`
    config: dict[str, Any]
    latent: tuple[int, ...]
    text: tuple[int, int]
    pooled: int
    rank: int

    def build(self, **unused: Any) -> Any:
        """The MODEL: fp32 on a CPU, bf16 on a GPU."""
        device = management.get_torch_device()
        kind = getattr(comfy.supported_models, self.model)
        config = kind(kind.unet_config | self.config)
        config.set_inference_dtype(torch.float32 if device.type == "cpu" else torch.bfloat16, None)
        model, generator = config.get_model({}), torch.Generator(device).manual_seed(0)
        for name, parameter in model.diffusion_model.named_parameters():
            noise = torch.randn(parameter.shape, generator=generator, device=device)
            scale = parameter[0].numel() ** -0.5 if parameter.ndim > 1 else 0.1
            parameter.copy_(noise * scale + (parameter.ndim == 1 and name.endswith("weight")))
        patcher = comfy.model_patcher.ModelPatcher(model, device, management.unet_offload_device())
        patcher.cached_patcher_init = (self.build, ())  # ComfyUI's trainer loads the model a second time
        return patcher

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


CASES = {
    # Keeps Flux.1's ratio of attention to linear work at 1024 px.
    "flux-small": _flux(512, 2, 4, side=52, tokens=96, rank=4),
    "flux-large": _flux(1024, 2, 4, side=72, tokens=192, rank=16),
    "flux.1": _flux(3072, 19, 38, side=128, tokens=512, rank=16),
}
