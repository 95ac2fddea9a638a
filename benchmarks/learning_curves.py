"""One real run on a pretrained task, and its loss on the test pictures against the time that it has taken."""

import math
import uuid
from collections.abc import Sequence
from statistics import fmean
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
import torch
from pretrained_tasks import TASKS

from graft.dataset.data import Data
from graft.runs.train import train
from graft.training.loop import Callback, Step
from graft.training.model import TrainableModel
from graft.training.objective import NoisedSample
from graft.training.settings import TrainSettings
from graft.training.trainer import Trainer

STEPS = 300
_SIGMAS_PER_PICTURE = 3


class Point(NamedTuple):
    time: float  # since Train LoRA was called, in this run's own mean steps. So the machine's drift cancels.
    loss: float


def test_samples(model: TrainableModel, data: Data) -> list[NoisedSample]:
    """The same noise and sigmas in every run. The sigmas are evenly spaced over their distribution."""
    examples = data.examples * _SIGMAS_PER_PICTURE
    samples = []
    for index, example in enumerate(examples):
        variant = example.variants[0]
        sample = variant.sample(example.name, variant.texts[0])
        quantile = (index + 0.5) / len(examples)
        samples.append(model.objective.noised(sample, np.random.default_rng([99, index]), 1 / len(examples), quantile))
    return samples


class _Testing(Callback):
    """Scores the weights that would be saved. The clock stands still meanwhile."""

    def __init__(self, data: Data, every: int) -> None:
        self._data = data
        self._every = every
        self._began = perf_counter()
        self._step_seconds: list[float] = []
        self._scores: list[tuple[float, float]] = []

    def on_start(self, trainer: Trainer) -> None:
        self._score(trainer)

    def on_step(self, trainer: Trainer, step: Step) -> None:
        self._step_seconds.append(step.seconds)
        if step.number % self._every == 0 and step.number < trainer.settings.steps:
            self._score(trainer)

    def on_end(self, trainer: Trainer) -> None:
        self._score(trainer)

    @torch.no_grad()
    def _score(self, trainer: Trainer) -> None:
        now = perf_counter()
        with trainer.optimizers.averaged():
            loss = trainer.model.objective.loss(test_samples(trainer.model, self._data)).item()
        self._scores.append((now - self._began, loss if math.isfinite(loss) else math.inf))
        self._began += perf_counter() - now

    def curve(self) -> list[Point]:
        step_seconds = fmean(self._step_seconds)
        return [Point(seconds / step_seconds, loss) for seconds, loss in self._scores]


class PlateauRule(Callback):
    """A rate that follows the training loss: up by a quarter while that falls, and halved when it has levelled off."""

    _WINDOW = 20  # steps
    _PATIENCE = 2  # windows

    def __init__(self) -> None:
        self._losses: list[float] = []
        self._best = math.inf
        self._windows_without_gain = 0

    def on_step(self, trainer: Trainer, step: Step) -> None:
        self._losses.append(step.loss or math.inf)
        if step.number % self._WINDOW:
            return
        loss = fmean(self._losses[-self._WINDOW :])
        factor = 1.0
        if loss < self._best:
            self._best = loss
            self._windows_without_gain = 0
            factor = 1.25
        else:
            self._windows_without_gain += 1
            if self._windows_without_gain % self._PATIENCE == 0:
                factor = 0.5
        for optimizer in trainer.optimizers.optimizers:
            optimizer.param_groups[0]["peak_lr"] *= factor


def curve(
    task_name: str, values: dict[str, Any], every: int = STEPS, callbacks: Sequence[Callback] = ()
) -> list[Point]:
    """`values` are Train LoRA's settings. The first point is the model alone."""
    torch.set_num_threads(1)
    task = TASKS[task_name]
    fixed = {
        "name": uuid.uuid4().hex,
        "steps": STEPS,
        "batch_size": task.batch_size,
        "performance": {"compile": "never"},
    }
    model = task.load()
    data = task.training_data()
    testing = _Testing(task.test_data(), every)
    with torch.inference_mode():
        train(model, data, TrainSettings.model_validate(fixed | values), callbacks=[*callbacks, testing])
    return testing.curve()
