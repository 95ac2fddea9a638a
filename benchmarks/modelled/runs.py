"""Traces runs through Graft's nodes, which every release has, so that an older one can be priced too."""

import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any
from unittest.mock import patch

import standin
import torch
from cases import CASES
from torch.optim.optimizer import register_optimizer_step_post_hook

from graft.nodes.datasets import DatasetFromLatents
from graft.nodes.settings import PerformanceNode
from graft.nodes.train import TrainLora

from .cards import CARDS, Card
from .cuda_kernels import cuda_kernels
from .timeline import Timeline

DEVICE = "standin:0"
_DESKTOP_BYTES = 2**30  # Windows and the driver's context. ComfyUI's own reserve comes on top.

standin.register()


@dataclass(frozen=True)
class Reading:
    """The counters at one moment."""

    seconds: float
    kernels: int
    waits: int
    by_kind: Counter[str]  # the device's seconds
    launches: Counter[str]  # by operation

    def __sub__(self, earlier: "Reading") -> "Reading":
        return Reading(*(value - vars(earlier)[name] for name, value in vars(self).items()))


def read(timeline: Timeline) -> Reading:
    seconds = timeline.moment(torch.standin.current_stream())  # type: ignore[attr-defined]
    return Reading(seconds, timeline.kernels, standin.gpu.waits, Counter(timeline.seconds), timeline.launches.copy())


@contextmanager
def traced(card: Card) -> Iterator[Timeline]:
    timeline = Timeline(card)
    with (
        standin.plugged_in(observer=timeline, tracing=True, capacity=card.memory - _DESKTOP_BYTES),
        timeline.as_grafts_clock(),
        patch("comfy.model_management.device_supports_non_blocking", return_value=True),
        patch("graft.runs.job.check_inputs_have_effect"),  # which reads values, and a trace has only shapes
        torch.inference_mode(),
    ):
        yield timeline


@contextmanager
def _summaries() -> Iterator[list[str]]:
    """The lines in which Graft says what it chose."""
    lines: list[str] = []

    def note(record: logging.LogRecord) -> bool:
        if "trained values" in record.getMessage():
            lines.append(record.getMessage().partition("trained values, ")[2].rpartition(", AdamW")[0])
        return True

    logging.getLogger().setLevel(logging.INFO)
    with patch.object(logging.getLogger(), "filters", [note]):
        yield lines


def train(timeline: Timeline, model: Any, data: Any, steps: int, **inputs: Any) -> tuple[list[Reading], str]:
    """The counters at the end of each step, and Graft's plan."""
    readings: dict[object, list[Reading]] = {}

    def note(optimizer: object, *_: object) -> None:
        readings.setdefault(optimizer, []).append(read(timeline))

    with register_optimizer_step_post_hook(note), _summaries() as summaries:
        TrainLora.execute(model, data, steps=steps, **inputs)
    return next(iter(readings.values())), summaries[-1]


def latents(case: str, sides: list[int]) -> Any:
    """Data with one sample for each of these sides, in pixels."""
    sized = [replace(CASES[case], latent=(*CASES[case].latent[:-2], side // 8, side // 8)) for side in sides]
    inputs = [one.inputs() for one in sized]
    samples: Any = [{"samples": latent} for latent, _, _ in inputs]
    conditioning: Any = [[[text, {"pooled_output": pooled}]] for _, text, pooled in inputs]
    return DatasetFromLatents.execute(samples, conditioning, ["train"])[0]


def step(case: str, card: str, sides: list[int], performance: dict[str, Any]) -> dict[str, Any]:
    """A step at the smallest of these sides, in a run that has them all. SDXL's file is bf16, and the others fp8."""
    dtype = torch.bfloat16 if case == "sdxl" else torch.float8_e4m3fn
    with traced(CARDS[card]) as timeline, cuda_kernels():
        model = CASES[case].outline(dtype, torch.device(DEVICE))
        settings = PerformanceNode.execute(**performance)[0]
        readings, plan = train(timeline, model, latents(case, sides), 1 + 2 * len(sides), performance=settings)
    steps = [later - earlier for earlier, later in pairwise(readings)]
    return vars(min(steps, key=lambda one: one.seconds)) | {"plan": plan, "start": readings[0].seconds}
