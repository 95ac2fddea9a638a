"""Times the steps of one trainer on one case."""

import statistics
import time
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from typing import Any
from unittest.mock import patch

import comfy.model_management
import torch
from cases import CASES
from measure import peak_memory
from torch.optim.optimizer import register_optimizer_step_post_hook
from trainers import TRAINERS, graft_on_mkl

from graft.nodes.check import CheckInstallation
from graft.nodes.train import TrainLora
from graft.training.trainer import Trainer

WARM_UP = 2


def names(table: str) -> list[str]:
    return list(TRAINERS[table])


def time_steps(table: str, case: str, trainer: str, steps: int, threads: int) -> tuple[float, int, float | None]:
    """The median seconds from one optimiser step to the next, the peak bytes with the weights, and the error."""
    if not trainer.startswith(("Graft", "ComfyUI")):
        import peers  # noqa: F401  (its code is not memory that training uses)
    torch.set_num_threads(threads)
    device, gradients = comfy.model_management.get_torch_device().type, []
    moments: list[float] = []

    def note(optimizer: Any, *_: Any) -> None:
        if device != "cpu":
            torch.accelerator.synchronize()
        if not moments and table == "steps" and trainer.startswith("Graft"):
            gradients.append(_gradient(optimizer))
        moments.append(time.perf_counter())

    chosen = replace(CASES[case], rank=16) if table == "algorithms" else CASES[case]
    with register_optimizer_step_post_hook(note), peak_memory(device) as peak:
        TRAINERS[table][trainer](chosen, WARM_UP + steps)
    seconds = statistics.median(b - a for a, b in pairwise(moments[WARM_UP - 1 :]))
    return seconds, peak[0], _error(case, gradients[0]) if gradients else None


def _gradient(optimizer: Any) -> torch.Tensor:
    return torch.cat([parameter.grad.flatten().cpu() for parameter in optimizer.param_groups[0]["params"]]).double()


def _error(case: str, gradient: torch.Tensor) -> float:
    """Of the first step's gradient, against the same step in fp32 on PyTorch's own kernels."""
    exact: list[torch.Tensor] = []
    with (
        register_optimizer_step_post_hook(lambda optimizer, *_: exact.append(_gradient(optimizer))),
        patch("graft.host.device.compute_dtype", return_value=torch.float32),
    ):
        graft_on_mkl(CASES[case], 1, compile="never", matmul="exact")
    return ((gradient - exact[0]).norm() / exact[0].norm()).item()


@torch.inference_mode()
def time_start(case: str, threads: int) -> float:
    """The seconds from calling Train LoRA to the beginning of its first step."""
    torch.set_num_threads(threads)
    model, data, began = CASES[case].build(), CASES[case].data(), time.perf_counter()
    with patch.object(Trainer, "step", side_effect=InterruptedError), suppress(InterruptedError):
        TrainLora.execute(model, data, rank=CASES[case].rank)
    return time.perf_counter() - began


@torch.inference_mode()
def check(case: str) -> tuple[str, bool]:
    """On a picture of 256 px, as the node's `clip` input gives a small one."""
    small = replace(CASES[case], latent=(*CASES[case].latent[:-2], 32, 32))
    report, passed = CheckInstallation.execute(small.build(torch.float8_e4m3fn), data=small.data())
    return report, passed
