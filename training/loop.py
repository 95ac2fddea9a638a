"""A whole run, from MODEL and data to a file."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from ..adapters import default_learning_rate
from ..adapters.export import export
from ..dataset.ahead import ahead
from ..dataset.data import Data
from ..host import folders
from ..host.progress import progress_bar, say
from .batches import Batches
from .context import TrainingContext
from .folder import RunFolder, file_name
from .probe import probe
from .settings import TrainSettings
from .stepper import Stepper

Watcher = Callable[[int], None]  # called with the number of steps done


@dataclass(frozen=True)
class Result:
    file: Path
    tensors: dict[str, Tensor]
    losses: list[float]
    steps: int


def train(model: Any, data: Data, settings: TrainSettings, watchers: Sequence[Watcher] = ()) -> Result:
    name = file_name(settings.name)
    if not data.with_role("train"):
        raise ValueError("There is nothing to learn from: no dataset that reaches Train LoRA has the role `train`.")
    with TrainingContext(model, performance=settings.performance) as context:
        context.attach(settings.algorithm, settings.rank, settings.seed)
        probe(context, context.objective.noised(data.largest(), np.random.default_rng(0), 1), settings.batch_size)
        rate = settings.learning_rate or default_learning_rate(context.adapters.values())
        step = Stepper(context, rate)
        batches = Batches(data, context.objective, settings.batch_size, settings.seed)
        folder = RunFolder(folders.output(), name)
        say(summary := f"{context.describe()}, learning rate {rate:.2g}.")

        def checkpoint(done: int) -> None:
            if settings.save_every and done % settings.save_every == 0 and done < settings.steps:
                folder.save_checkpoint(export(context.adapters, context.compute), done)

        bar = progress_bar()
        watchers = [checkpoint, *watchers, lambda done: bar(done, settings.steps)]
        losses, done = [], 0
        try:
            with closing(ahead(batches, range(settings.steps), threads=1)) as upcoming:
                for batch in upcoming:
                    if (loss := step(batch)) is not None:
                        losses.append(loss)
                    done += 1
                    for watcher in watchers:
                        watcher(done)
        except BaseException:  # Cancel is no Exception
            if losses:
                folder.save_checkpoint(export(context.adapters, context.compute), done)
            raise
        if not losses:
            raise RuntimeError("No step had a finite loss and gradient, so nothing was learnt. Check the model file.")
        tensors = export(context.adapters, context.compute)
    file = folder.save_adapter(tensors, done)
    say(f"{summary}\nSaved loras/{file.name}")
    return Result(file, tensors, losses, done)
