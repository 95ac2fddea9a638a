"""SDXL with an adapter on its text encoders."""

from typing import Any

import comfy.sd
import comfy.sdxl_clip
import comfy.supported_models_base
import torch
from cases import CASES
from torch import Tensor

from graft.nodes.datasets import DatasetFromImages, EncodeDataset
from graft.nodes.settings import TextNode

from .cards import CARDS
from .cuda_kernels import cuda_kernels
from .runs import DEVICE, traced, train


def _clip() -> Any:
    """At full size. Only its shapes matter."""
    target = comfy.supported_models_base.ClipTarget(comfy.sdxl_clip.SDXLTokenizer, comfy.sdxl_clip.SDXLClipModel)
    clip = comfy.sd.CLIP(target, model_options={"dtype": torch.float16})
    for parameter in clip.cond_stage_model.parameters():
        parameter.data.zero_()
    return clip


def step(card: str) -> dict[str, Any]:
    """Also counts the kernels of the UNet's two passes."""
    import zoo

    clip = _clip()
    with torch.inference_mode():
        dataset = DatasetFromImages.execute([torch.rand(1, 1024, 1024, 3)], ["a photo"], resolution=["1024"])[0]
        data = EncodeDataset.execute(dataset, vae=zoo.taesd(4), clip=clip)[0]

    with traced(CARDS[card]) as timeline, cuda_kernels():
        counts: list[int] = []  # as the UNet's passes begin and end

        def count(*_: object) -> None:
            counts.append(timeline.kernels)

        def after_forward(module: object, args: object, kwargs: dict[str, Tensor], output: Tensor) -> None:
            if not output.requires_grad:
                counts.pop()  # this pass is no step's
                return
            count()
            output.register_hook(count)
            kwargs["context"].register_hook(count)

        model = CASES["sdxl"].outline(torch.bfloat16, torch.device(DEVICE))
        model.model.diffusion_model.register_forward_pre_hook(count)
        model.model.diffusion_model.register_forward_hook(after_forward, with_kwargs=True)
        readings, plan = train(timeline, model, data, 3, text=TextNode.execute(clip)[0])
    forward_start, forward_end, backward_start, backward_end = counts[-4:]
    in_unet = forward_end - forward_start + backward_end - backward_start
    return vars(readings[-1] - readings[-2]) | {"plan": plan, "unet_kernels": in_unet}
