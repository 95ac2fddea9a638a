"""Each trainer, as a function that trains a case for some steps at batch size 1."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from cases import Case

from graft.nodes.datasets import DatasetFromLatents
from graft.nodes.train import TrainLora


def _node_inputs(case: Case) -> dict[str, list[Any]]:
    latent, text, pooled = case.inputs()
    return {"latents": [{"samples": latent}], "conditioning": [[[text, {"pooled_output": pooled}]]]}


@torch.inference_mode()
def graft(case: Case, steps: int, algorithm: str = "LoRA") -> None:
    data = DatasetFromLatents.execute(**_node_inputs(case), role=["train"])[0]
    TrainLora.execute(case.build(), data, steps=steps, rank=case.rank, algorithm=algorithm)


def graft_on_mkl(case: Case, steps: int) -> None:
    """Shows how much of Graft's lead on a CPU comes from its choice of matrix library, which no GPU has."""
    from graft.offload import frozen

    frozen._X86 = False
    graft(case, steps)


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


def diffusers(case: Case, steps: int, checkpointed: bool) -> None:
    from peers import diffusers_flux, diffusers_flux_loss

    source = case.build()
    device, dtype = source.load_device, source.model.get_dtype()
    model = diffusers_flux(source.model.diffusion_model.state_dict(), case.config, case.rank).to(device)
    del source
    if checkpointed:
        model.enable_gradient_checkpointing()
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(parameters, 1e-4, fused=True)
    latent, text, pooled = (tensor.to(device) for tensor in case.inputs())
    for _ in range(steps):
        sigma, noise = torch.randn(1, device=device).sigmoid(), torch.randn_like(latent)
        loss = diffusers_flux_loss(model, latent, noise, sigma, text.to(dtype), pooled.to(dtype))
        loss.backward()
        torch.nn.utils.clip_grad_norm_(parameters, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        loss.item()


TRAINERS: dict[str, Callable[[Case, int], None]] = {
    "Graft": graft,
    "ComfyUI": comfyui,
    "ComfyUI, bypass mode": partial(comfyui, bypass_mode=True),
    "diffusers + PEFT": partial(diffusers, checkpointed=False),
    "diffusers + PEFT, checkpointed": partial(diffusers, checkpointed=True),
    "Graft, on the peers' CPU matrix library": graft_on_mkl,
    **{f"Graft, {name}": partial(graft, algorithm=name) for name in ("LoHa", "LoKr", "OFT")},
}
