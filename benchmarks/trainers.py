"""Each trainer, as a function that trains a case for some steps at batch size 1."""

from collections.abc import Callable
from functools import partial
from typing import Any
from unittest.mock import patch

import comfy.model_management
import torch
import torch.nn.functional as F
from cases import Case
from torch import Tensor

from graft.adapters import ALGORITHMS
from graft.nodes.datasets import DatasetFromLatents
from graft.nodes.train import TrainLora
from graft.runtime.backends import amd_cpu
from graft.training.settings import PerformanceSettings

_FP8, _CAP_GB = torch.float8_e4m3fn, 24


def _node_inputs(case: Case) -> dict[str, list[Any]]:
    latent, text, pooled = case.inputs()
    return {"latents": [{"samples": latent}], "conditioning": [[[text, {"pooled_output": pooled}]]]}


@torch.inference_mode()
def graft(case: Case, steps: int, algorithm: str = "LoRA", fp8: bool = False, **performance: Any) -> None:
    data, chosen = (
        DatasetFromLatents.execute(**_node_inputs(case), role=["train"])[0],
        PerformanceSettings.model_validate(performance),
    )
    model = case.build(_FP8 if fp8 else None)
    TrainLora.execute(model, data, steps=steps, rank=case.rank, algorithm=algorithm, performance=chosen)


def graft_on_mkl(case: Case, steps: int, **performance: Any) -> None:
    """Without the faster matrix library that only AMD processors get."""
    with patch.object(amd_cpu, "ENABLED", False):
        graft(case, steps, **performance)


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

    device = comfy.model_management.get_torch_device()
    dtype = torch.float32 if device.type == "cpu" else torch.bfloat16
    latent, text, pooled = (tensor.to(device, dtype) for tensor in case.inputs())
    if case.model == "QwenImage":
        qwen = peers.diffusers_qwen(case.config, dtype, device)
        return qwen, lambda noise, sigma: peers.diffusers_qwen_loss(qwen, latent.float(), noise, sigma, text)
    source = case.build().model
    config, weights = source.model_config.unet_config, source.diffusion_model.state_dict()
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
    case: Case,
    steps: int,
    algorithm: str = "LoRA",
    lycoris: bool = False,
    checkpointed: bool = False,
    compiled: bool = False,
    capped: bool = False,
    int8: bool = False,
) -> None:
    import peers

    model, loss = _peer(case)
    device, trained = model.device, peers.adapt(model, algorithm, case.rank, lycoris)
    if int8:
        import peer_int8

        peer_int8.convert(model)
    if capped:
        model.enable_layerwise_casting(_FP8, trained[0].dtype, ("lora", "norm$", "norm_", "embed"))
    if capped and device.type == "cuda":
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
        torch.cuda.set_per_process_memory_fraction(min(1.0, _CAP_GB * 2**30 / torch.cuda.mem_get_info()[1]))
    if checkpointed:
        model.enable_gradient_checkpointing()
    if compiled:
        model.compile_repeated_blocks()
    optimizer = torch.optim.AdamW(trained, 1e-4, fused=True)
    for _ in range(steps):
        value = loss(torch.randn(1, *case.latent, device=device), torch.randn(1, device=device).sigmoid())
        value.backward()
        torch.nn.utils.clip_grad_norm_(trained, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        value.item()


type Trainer = Callable[[Case, int], None]


def _arithmetics(trainer: Callable[..., None], library: str) -> dict[str, Trainer]:
    return {
        f"Exact{library}": partial(trainer, compile="never", matmul="exact"),
        f"Default{library}": partial(trainer, compile="never"),
        f"Compiled{library}": partial(trainer, compile="always"),
    }


_STRONGEST_PEER: dict[str, Trainer] = {"diffusers + PEFT, int8, compiled": partial(diffusers, int8=True, compiled=True)}
# The tables. Each one's first row is its unit.
TRAINERS: dict[str, dict[str, Trainer]] = {
    "steps": {
        "Graft": partial(graft, compile="never"),
        "Graft, compiled": partial(graft, compile="always"),
        "Graft, exact": partial(graft, compile="never", matmul="exact"),
        "ComfyUI": comfyui,
        "ComfyUI, bypass mode": partial(comfyui, bypass_mode=True),
        "diffusers + PEFT": diffusers,
        "diffusers + PEFT, compiled": partial(diffusers, compiled=True),
        "diffusers + PEFT, checkpointed": partial(diffusers, checkpointed=True),
        **_STRONGEST_PEER,
    },
    "arithmetic": {
        **_arithmetics(graft, ""),
        **(_arithmetics(graft_on_mkl, " on MKL") if amd_cpu.ENABLED else {}),
        **_STRONGEST_PEER,
    },
    "algorithms": {
        **{
            f"Graft {name}{suffix}": partial(graft, algorithm=name, compile=choice, matmul="exact")
            for suffix, choice in (("", "never"), (", compiled", "always"))
            for name in ALGORITHMS
        },
        **{
            f"{'LyCORIS' if lycoris else 'PEFT'} {name}": partial(diffusers, algorithm=name, lycoris=lycoris)
            for name in ("LoHa", "LoKr", "OFT", "DoRA")
            for lycoris in (False, True)
        },
    },
    "capped": {
        "Graft, fp8": partial(graft, fp8=True, compile="never", memory_limit_gb=_CAP_GB),
        "Graft, fp8, compiled": partial(graft, fp8=True, compile="always", memory_limit_gb=_CAP_GB),
        "diffusers + PEFT, fp8, checkpointed": partial(diffusers, checkpointed=True, capped=True),
        "diffusers + PEFT, fp8, checkpointed, compiled": partial(
            diffusers, checkpointed=True, compiled=True, capped=True
        ),
    },
}
