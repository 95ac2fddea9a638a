"""Checks the pricing, by predicting steps on the CPU that it runs on."""

import math
import timeit
from unittest.mock import patch

import torch
import torch.nn.functional as F
from cases import CASES

from graft.runs.train import train as train_run
from graft.runtime.backends import amd_cpu
from graft.training.loop import Callback, Step
from graft.training.settings import PerformanceSettings, TrainSettings
from graft.training.trainer import Trainer

from .cards import Card
from .runs import DEVICE, traced, train

_EXACT = PerformanceSettings(matmul="exact", compile="never")


class _Calibration(Callback):
    """A CPU has no published figures for one thread, so three large kernels are timed.

    That is done between the measured steps, since a shared machine's speed drifts.
    """

    def __init__(self) -> None:
        self.steps: list[float] = []
        self._kernels: list[list[float]] = []
        self._square = torch.randn(1024, 1024)
        self._heads = torch.randn(1, 4, 1024, 128)
        self._vector = torch.randn(2**21)

    def on_step(self, trainer: Trainer, step: Step) -> None:
        self.steps.append(step.seconds)
        kernels = (
            lambda: self._square @ self._square,
            lambda: F.scaled_dot_product_attention(self._heads, self._heads, self._heads),
            lambda: self._vector * 2,
        )
        self._kernels.append([timeit.timeit(kernel, number=8) / 8 for kernel in kernels])

    def card(self) -> Card:
        product, attention, pointwise = torch.tensor(self._kernels).mean(0).tolist()
        return Card(
            operations={"fp32": 2 * 1024**3 / product, "attention": 4 * self._heads.numel() * 1024 / attention},
            memory_rate=2 * self._vector.nbytes / pointwise,
            link_rate=math.inf,
            memory=2**40,
            is_the_host=True,
        )


def predicted_and_measured(name: str) -> tuple[float, float]:
    """The seconds of an exact step in fp32, on one thread and on PyTorch's own kernels."""
    torch.set_num_threads(1)
    case = CASES[name]
    calibration = _Calibration()
    with patch.object(amd_cpu, "ENABLED", False), torch.inference_mode():
        settings = TrainSettings(name="measured", steps=5, rank=case.rank, performance=_EXACT)
        train_run(case.build(), case.data(), settings, callbacks=[calibration])

    with traced(calibration.card()) as timeline, patch("graft.host.device.compute_dtype", return_value=torch.float32):
        model = case.outline(torch.float32, torch.device(DEVICE))
        readings, _ = train(timeline, model, case.data(), 2, rank=case.rank, performance=_EXACT)
    return (readings[1] - readings[0]).seconds, sum(calibration.steps[1:]) / 4
