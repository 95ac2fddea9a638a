"""Each trainer, as a function that trains a case for some steps at batch size 1."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from cases import Case
from torch import Tensor

from graft.adapters import ALGORITHMS
from graft.nodes.datasets import DatasetFromLatents
from graft.nodes.train import TrainLora
from graft.training.settings import PerformanceSettings


def _node_inputs(case: Case) -> dict[str, list[Any]]:
    latent, text, pooled = case.inputs()
    return {"latents": [{"samples": latent}], "conditioning": [[[text, {"pooled_output": pooled}]]]}


@torch.inference_mode()
def graft(case: Case, steps: int, algorithm: str = "LoRA", **performance: str) -> None:
    data, chosen = (
        DatasetFromLatents.execute(**_node_inputs(case), role=["train"])[0],
        PerformanceSettings.model_validate(performance),
    )
    TrainLora.execute(case.build(), data, steps=steps, rank=case.rank, algorithm=algorithm, performance=chosen)


def graft_on_mkl(case: Case, steps: int) -> None:
    """Shows how much of Graft's lead on a CPU comes from its choice of matrix library, which no GPU has."""
    from graft.offload import kernels

    kernels._X86 = False
    graft(case, steps, compile="never")


@torch.inference_mode()
def comfyui(case: Case, steps: int, **changes: Any) -> None:
    from comfy_extras.nodes_train import TrainLoraNode

    model, inputs = case.build(), _node_inputs(case)
    dtype = "fp32" if model.load_device.type == "cpu" else "bf16"
    settings = {
        widget.id: widget.default for widget in TrainLoraNode.define_schema().inputs if hasattr(widget, "default")
    }
    settings |= {"model": model, "steps": steps, "rank": case.rank, "training_dtype": dtype, "lora_dtype": dtype}
    lists = {name: [value] for name, value in (settings | changes).items()}
    TrainLoraNode.execute(latents=inputs["latents"], positive=inputs["conditioning"], **lists)


def _peer(case: Case) -> tuple[Any, Callable[[Tensor, Tensor], Tensor]]:
    """diffusers' network, and its loss from noise and a noise level."""
    import peers

    if case.model == "QwenImage":
        raise NotImplementedError("there is no diffusers set-up for this case")
    source = case.build()
    device, dtype, config = source.load_device, source.model.get_dtype(), source.model.model_config.unet_config
    weights = source.model.diffusion_model.state_dict()
    latent, text, pooled = (tensor.to(device, dtype) for tensor in case.inputs())
    if case.model == "Flux":
        flux = peers.diffusers_flux(weights, config, 0).to(device)
        return flux, lambda noise, sigma: peers.diffusers_flux_loss(flux, latent.float(), noise, sigma, text, pooled)
    model = (peers.diffusers_sdxl(weights, config) if case.model == "SDXL" else peers.diffusers_wan(config, dtype)).to(
        device
    )
    more = {"class_labels": F.pad(pooled, (0, 1536))} if case.model == "SDXL" else {}

    def loss(noise: Tensor, sigma: Tensor) -> Tensor:
        noisy = torch.lerp(latent.float(), noise, sigma).to(dtype)
        return F.mse_loss(model(noisy, 1000 * sigma, text, **more).sample.float(), noise - latent)

    return model, loss


def diffusers(
    case: Case, steps: int, checkpointed: bool = False, algorithm: str = "LoRA", lycoris: bool = False
) -> None:
    import peers

    model, loss = _peer(case)
    device, trained = model.device, peers.adapt(model, algorithm, case.rank, lycoris)
    if checkpointed:
        model.enable_gradient_checkpointing()
    optimizer = torch.optim.AdamW(trained, 1e-4, fused=True)
    for _ in range(steps):
        value = loss(torch.randn(1, *case.latent, device=device), torch.randn(1, device=device).sigmoid())
        value.backward()
        torch.nn.utils.clip_grad_norm_(trained, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        value.item()


Trainer = Callable[[Case, int], None]
TRAINERS: dict[str, Trainer] = {
    "Graft": partial(graft, compile="never"),
    "Graft, compiled": partial(graft, compile="always"),
    "Graft, compiled and 8-bit": partial(graft, compile="always", matmul="8-bit"),
    "Graft, on the peers' CPU matrix library": graft_on_mkl,
    "ComfyUI": comfyui,
    "ComfyUI, bypass mode": partial(comfyui, bypass_mode=True),
    "diffusers + PEFT": diffusers,
    "diffusers + PEFT, checkpointed": partial(diffusers, checkpointed=True),
}
ALGORITHM_TRAINERS: dict[str, Trainer] = {
    **{f"Graft {name}": partial(graft, algorithm=name, compile="never") for name in ALGORITHMS},
    **{
        f"{'LyCORIS' if lycoris else 'PEFT'} {name}": partial(diffusers, algorithm=name, lycoris=lycoris)
        for name in ("LoHa", "LoKr", "OFT", "DoRA")
        for lycoris in (False, True)
    },
}
