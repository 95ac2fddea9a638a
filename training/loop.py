"""A whole run, from MODEL and data to a file."""

import math
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
from torch import Tensor

from ..adapters.export import AdapterFile
from ..dataset.ahead import ahead
from ..dataset.data import Data
from ..host.progress import progress_bar
from .batches import Batches
from .context import TrainingContext
from .folder import file_name
from .optimizers import missing_package
from .previews import Previews
from .probe import Probe
from .run import Run
from .settings import TrainSettings
from .speed import Speed
from .stepper import Stepper
from .text import Text
from .validation import hold_out

Watcher = Callable[[int], None]  # called with the number of steps done


@dataclass(frozen=True)
class Result:
    files: list[Path]  # the adapter's, and the embedding's if there is one
    tensors: dict[str, Tensor]
    embedding: AdapterFile | None
    losses: list[float]
    steps: int
    run: str

    @property
    def file(self) -> Path:
        return self.files[0]


def _checked(data: Data, settings: TrainSettings) -> tuple[Data, TrainSettings]:
    """All that can be refused or worked out without the model."""
    file_name(settings.name)
    if problem := missing_package(settings.optimizer.optimizer):
        raise RuntimeError(problem)
    if not data.with_role("train"):
        raise ValueError("There is nothing to learn from: no dataset that reaches Train LoRA has the role `train`.")
    data = hold_out(data, settings.validation_share)
    per_epoch = math.ceil(sum(example.repeats for example in data.with_role("train")) / settings.samples_a_step)
    return data, settings.model_copy(update={"steps": settings.optimizer.epochs * per_epoch or settings.steps})


def _prepare(context: TrainingContext, data: Data, previews: Previews | None) -> tuple[Batches, Speed]:
    settings = context.settings
    batches = Batches(data, context.objective, settings.samples_a_step, settings.seed)
    context.attach(settings.algorithm, settings.rank, settings.seed)
    if data.is_slider and not all(adapter.additive for adapter in context.adapters.values()):
        raise ValueError("A slider needs LoRA, LoHa or LoKr: for the others, strength -1 is not the opposite of 1.")
    if context.text:
        context.text.prepare(data, previews.conditioning if previews else (), room=context.memory.cap / 8)
    largest = context.objective.noised(data.largest(), np.random.default_rng(0), 1)
    probe = Probe(context, largest, settings.batch_size, several=len(batches(0)) > 1)
    sizes = {(e.bucket, text.entry.size) for e in data.examples for text in e.variants[0].all_texts}
    return batches, Speed(context, probe, varied=len(sizes) > 1)


def train(
    model: Any,
    data: Data,
    settings: TrainSettings,
    watchers: Sequence[Watcher] = (),
    previews: Previews | None = None,
    text: Text | None = None,
) -> Result:
    data, settings = _checked(data, settings)
    with TrainingContext(model, None, settings, text) as context:
        batches, speed = _prepare(context, data, previews)
        step = Stepper(context, settings.learning_rate)
        run, bar = Run(context, step, data, settings, previews), progress_bar()
        with run.opened(), closing(ahead(batches, range(step.done, settings.steps), threads=1)) as upcoming:
            speed.review(step.done, compiled_before=step.compiled_before and not run.finished)
            while not run.finished:
                began, loss = perf_counter(), step(next(upcoming))
                speed.review(step.done, seconds := perf_counter() - began)
                run.after_step(loss, seconds)
                for watcher in watchers:
                    watcher(step.done)
                bar(step.done, settings.steps)
    return Result(
        run.files, run.final.file.tensors, run.final.embedding, run.metrics.losses(), step.done, run.folder.name
    )
