"""What it costs to watch a run: the panel's polling, metrics, checkpoints and the report."""

import threading
import time
from typing import Any
from unittest.mock import patch

import torch
from cases import CASES

from graft.nodes.routes.watching import run_of_node, run_update
from graft.runs.train import train
from graft.training.settings import TrainSettings
from graft.training.trainer import Trainer

STEPS, SAVE_EVERY = 150, 50  # five times as often as by default


@torch.inference_mode()
def measure(threads: int) -> tuple[float, float, float]:
    """Seconds in a step, seconds a step in all else, and their ratio.

    All else is the training thread's time outside steps, and every other thread's CPU time as if it stalled them.
    """
    torch.set_num_threads(threads)
    case, step, done = CASES["flux-quick"], Trainer.step, threading.Event()
    inside: list[float] = []
    start: list[float] = []

    def clock() -> float:
        return time.perf_counter() + time.process_time() - time.thread_time()

    def timed(*arguments: Any) -> Any:
        start[:] = start or [clock()]
        began = time.perf_counter()
        loss = step(*arguments)
        inside.append(time.perf_counter() - began)
        return loss

    def poll(cursor: str = "") -> None:
        while not done.wait(1):
            cursor = str(run_update(run_of_node("my_lora"), cursor).get("cursor", ""))

    threading.Thread(target=poll, daemon=True).start()
    with patch.object(Trainer, "step", timed):
        train(case.build(), case.data(), TrainSettings(steps=STEPS, save_every=SAVE_EVERY, rank=case.rank))
    extra = clock() - start[0] - sum(inside)
    done.set()
    return sum(inside) / STEPS, extra / STEPS, extra / sum(inside)
