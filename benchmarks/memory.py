"""How much memory training takes: on a GPU, traced on the tests' stand-in for one, and in RAM."""

import math
import time
from typing import Any

import comfy.model_management as management
import torch
from cases import CASES
from measure import peak_memory
from modelled.cards import CARDS
from step_clock import StepClock

from graft.offload.executor import Executor
from graft.runs.train import train
from graft.training.settings import PerformanceSettings, TrainSettings


@torch.inference_mode()
def _train(case: str, model: Any, steps: int = 3, **performance: Any) -> tuple[float, Executor]:
    """The median seconds of the steps after the second, and the executor."""
    settings = TrainSettings(steps=steps, rank=CASES[case].rank, performance=PerformanceSettings(**performance))
    clock = StepClock()
    train(model, CASES[case].data(), settings, callbacks=[clock])
    assert clock.executor is not None
    return clock.median_seconds(after_step=2), clock.executor


def under_a_limit(case: str, gigabytes: float) -> dict[str, Any]:
    """Trains on fp8 weights. Sizes are in bytes. Without a GPU they are traced, and there are no seconds."""
    if measured := torch.cuda.is_available():
        model = CASES[case].build(torch.float8_e4m3fn)
        seconds, executor = _train(case, model, steps=7, memory_limit_gb=gigabytes)
        peak, reserved = torch.cuda.max_memory_allocated(), torch.cuda.max_memory_reserved()
    else:
        from modelled import runs  # which registers the stand-in device, so there must be no GPU

        with runs.traced(CARDS["RTX 3060"]), runs.cuda_kernels():
            model = CASES[case].outline(torch.float8_e4m3fn, torch.device(runs.DEVICE))
            _, executor = _train(case, model, memory_limit_gb=gigabytes)
            peak = reserved = runs.standin.gpu.highest
        seconds = math.nan
    sizes = {"peak": peak, "reserved": reserved, "estimate": executor.plan.memory.peak}
    return {"measured": measured, "seconds": seconds, "plan": executor.plan.memory.describe(), **sizes}


def streaming(case: str) -> tuple[float, float, float]:
    """On a GPU: the seconds of a step with every block streamed, with none, and of the copies alone."""
    model = CASES[case].build(torch.float8_e4m3fn)
    streamed, executor = _train(case, model, blocks_to_swap=1024, recompute="every block")
    resident, _ = _train(case, model, blocks_to_swap=0, recompute="every block")
    pinned = torch.empty(1 << 30, dtype=torch.uint8, pin_memory=True)
    target = pinned.to(management.get_torch_device())
    start = time.perf_counter()
    target.copy_(pinned)
    return streamed, resident, (time.perf_counter() - start) * 2 * sum(executor.streamer.sizes.values()) / len(pinned)


def growth(case: str) -> tuple[int, int]:
    """The bytes of a bf16 model, and the most that training adds to the process."""
    model = CASES[case].build(torch.bfloat16)
    with peak_memory() as peak:
        _train(case, model)
    return model.model_size(), peak[0]
