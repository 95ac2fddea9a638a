"""Times the steps of one trainer on one case."""

import statistics
import time
from itertools import pairwise
from typing import Any

import comfy.model_management
import torch
from cases import CASES
from measure import peak_memory
from torch.optim.optimizer import register_optimizer_step_post_hook
from trainers import TRAINERS

WARM_UP = 2


def names() -> list[str]:
    return list(TRAINERS)


def time_steps(case: str, trainer: str, steps: int, threads: int) -> tuple[float, int]:
    """The median seconds from one optimiser step to the next, and the peak bytes with the weights."""
    if "diffusers" in trainer:
        import peers  # noqa: F401  (its code is not memory that training uses)
    torch.set_num_threads(threads)
    device, moments = comfy.model_management.get_torch_device().type, []

    def note(*_: Any) -> None:
        if device != "cpu":
            torch.accelerator.synchronize()
        moments.append(time.perf_counter())

    register_optimizer_step_post_hook(note)
    with peak_memory(device) as peak:
        TRAINERS[trainer](CASES[case], WARM_UP + steps)
    return statistics.median(b - a for a, b in pairwise(moments[WARM_UP - 1 :])), peak[0]
