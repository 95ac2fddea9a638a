"""A whole run, from MODEL and data to a file."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from ..adapters import default_learning_rate
from ..dataset.ahead import ahead
from ..dataset.data import Data
from ..host.progress import progress_bar
from .batches import Batches
from .context import TrainingContext
from .folder import file_name
from .previews import Previews
from .probe import probe
from .run import Run
from .settings import TrainSettings
from .stepper import Stepper
from .validation import hold_out

Watcher = Callable[[int], None]  # called with the number of steps done


@dataclass(frozen=True)
class Result:
    file: Path
    tensors: dict[str, Tensor]
    losses: list[float]
    steps: int
    run: str


def train(
    model: Any, data: Data, settings: TrainSettings, watchers: Sequence[Watcher] = (), previews: Previews | None = None
) -> Result:
    file_name(settings.name)
    if not data.with_role("train"):
        raise ValueError("There is nothing to learn from: no dataset that reaches Train LoRA has the role `train`.")
    data = hold_out(data, settings.validation_share)
    with TrainingContext(model, settings=settings) as context:
        context.attach(settings.algorithm, settings.rank, settings.seed)
        probe(context, context.objective.noised(data.largest(), np.random.default_rng(0), 1), settings.batch_size)
        step = Stepper(context, settings.learning_rate or default_learning_rate(context.adapters.values()))
        batches = Batches(data, context.objective, settings.batch_size, settings.seed)
        run, bar = Run(context, step, data, settings, previews), progress_bar()
        with run.opened(), closing(ahead(batches, range(step.done, settings.steps), threads=1)) as upcoming:
            while not run.finished:
                run.after_step(step(next(upcoming)))
                for watcher in watchers:
                    watcher(step.done)
                bar(step.done, settings.steps)
    return Result(run.file, run.adapter.tensors, run.metrics.losses(), step.done, run.folder.name)
