"""A pretrained transformer as a flow MODEL: `facebook/dinov2-small`, read out through a fixed random head."""

import comfy.model_base
import comfy.model_management
import comfy.model_patcher
import torch
import torch.nn.functional as F
from ddpm import DDPM
from transformers import AutoModel

SIDE = 8  # of a latent. Each patch of 14 pixels covers 2x2 of its places.


class Network(torch.nn.Module):
    def __init__(self, **unused):
        super().__init__()
        self.dtype = torch.float32
        vit = AutoModel.from_pretrained("facebook/dinov2-small")
        self.embeddings, self.blocks, self.norm = vit.embeddings, vit.encoder.layer, vit.layernorm
        self.register_buffer("head", torch.randn(384, 12, generator=torch.Generator().manual_seed(0)) / 60)

    def forward(self, x, timestep, **unused):
        tokens = self.embeddings(F.interpolate(x, scale_factor=7))
        for block in self.blocks:
            tokens = block(tokens)
        patches = self.norm(tokens)[:, 1:] @ self.head
        return F.pixel_shuffle(patches.mT.unflatten(2, (x.shape[2] // 2, x.shape[3] // 2)), 2)


@torch.inference_mode()
def load():
    config = DDPM({})
    config.set_inference_dtype(torch.float32, None)
    model = comfy.model_base.BaseModel(config, comfy.model_base.ModelType.FLOW, unet_model=Network)
    devices = comfy.model_management.get_torch_device(), comfy.model_management.unet_offload_device()
    return comfy.model_patcher.ModelPatcher(model, *devices)
