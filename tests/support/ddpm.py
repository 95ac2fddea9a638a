"""A pretrained diffusion model as a MODEL: `google/ddpm-cifar10-32`, as diffusers builds it. Also a custom node."""

import comfy.latent_formats
import comfy.model_base
import comfy.model_management
import comfy.model_patcher
import comfy.supported_models_base
import numpy as np
import skimage.data
import torch
from diffusers import UNet2DModel
from PIL import Image


class Pixels(comfy.latent_formats.LatentFormat):
    latent_channels, spacial_downscale_ratio = 3, 1


class DDPM(comfy.supported_models_base.BASE):
    latent_format, unet_extra_config = Pixels, {}


class Network(torch.nn.Module):
    def __init__(self, **unused):
        super().__init__()
        self.unet, self.dtype = UNet2DModel.from_pretrained("google/ddpm-cifar10-32"), torch.float32

    def forward(self, x, timestep, **unused):
        return self.unet(x, timestep).sample


@torch.inference_mode()
def load():
    config = DDPM({})
    config.set_inference_dtype(torch.float32, None)
    model = comfy.model_base.BaseModel(config, unet_model=Network)
    # ComfyUI's "linear" schedule is linear in the betas' roots, and this model's is in the betas.
    signal = (1 - torch.linspace(1e-4, 0.02, 1000, dtype=torch.float64)).cumprod(0)
    model.model_sampling.set_sigmas(((1 - signal) / signal).sqrt())
    devices = comfy.model_management.get_torch_device(), comfy.model_management.unet_offload_device()
    return comfy.model_patcher.ModelPatcher(model, *devices)


def face(number):
    """A photograph from Labeled Faces in the Wild, of which scikit-image ships 100."""
    small = Image.fromarray((skimage.data.lfw_subset()[number] * 255).round().astype(np.uint8))
    return small.resize((32, 32), Image.Resampling.LANCZOS)


def write_faces(folder, numbers):
    folder.mkdir(parents=True)
    for number in numbers:
        face(number).save(folder / f"{number}.png")


class Loader:
    FUNCTION, RETURN_TYPES, CATEGORY = "load", ("MODEL",), "tests"

    @classmethod
    def INPUT_TYPES(cls):
        return {"required": {}}

    def load(self):
        return (load(),)


NODE_CLASS_MAPPINGS = {"DDPM": Loader}
