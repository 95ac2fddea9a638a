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
from ..dataset.data import Data
from ..dataset.prefetch import prefetch
from ..host.progress import log, progress_bar
from ..sampling.previews import Previews
from ..training.batches import Batches
from ..training.context import TrainingContext
from ..training.distributed import TEAM
from ..training.optimizers import check_rate, missing_package
from ..training.probe import Probe
from ..training.settings import TrainSettings
from ..training.speed import Speed
from ..training.text_encoder import TextTraining
from ..training.trainer import Stepper
from ..training.validation import hold_out
from .folder import file_name
from .identity import Identity, differences, identify
from .run import Follower, Run
from .store import RunStore

type Watcher = Callable[[int], None]  # called with the number of steps done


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


def _checked(data: Data, settings: TrainSettings, text: TextTraining | None) -> Data:
    """All that can be refused without the model."""
    file_name(settings.name)
    if problem := missing_package(settings.optimizer.optimizer):
        raise RuntimeError(problem)
    check_rate(settings.optimizer.optimizer, "learning_rate", settings.learning_rate)
    if text and text.settings.adapter:
        check_rate(settings.optimizer.optimizer, "adapter_learning_rate", text.settings.adapter_learning_rate)
    if text and text.settings.token:
        check_rate(settings.optimizer.optimizer, "token_learning_rate", text.settings.token_learning_rate)
    if not data.with_role("train"):
        raise ValueError("There is nothing to learn from: no dataset that reaches Train LoRA has the role `train`.")
    return hold_out(data, settings.validation_share)


def _batches(context: TrainingContext, data: Data, identity: Identity) -> Batches:
    """Also settles the run's width and, if that is in epochs, its length."""
    settings = context.settings
    before = TEAM.rank == 0 and RunStore().ranks(file_name(settings.name), identity)
    leaders, context.ranks = TEAM.from_leader((identity, before or TEAM.size))
    if changed := differences(leaders, identity):
        raise ValueError(f"Rank {TEAM.rank} differs from rank 0: {'; '.join(changed)}.")
    size = settings.samples_a_step * context.ranks
    if context.ranks != TEAM.size:
        log(f"This run was started on {context.ranks} ranks, so its {size} samples a step are shared among these.")
    per_epoch = math.ceil(sum(example.repeats for example in data.with_role("train")) / size)
    context.settings = settings.model_copy(update={"steps": settings.optimizer.epochs * per_epoch or settings.steps})
    return Batches(data, context.objective, size, settings.seed, slice(TEAM.rank, None, TEAM.size))


def _prepare(context: TrainingContext, data: Data, previews: Previews | None) -> tuple[Batches, Speed, Identity]:
    identity = identify(data, context.settings, context.sources)
    batches, settings = _batches(context, data, identity), context.settings
    context.attach(settings.algorithm, settings.rank, settings.seed)
    if data.is_slider and not all(adapter.additive for adapter in context.adapters.values()):
        raise ValueError("A slider needs LoRA, LoHa or LoKr: for the others, strength -1 is not the opposite of 1.")
    if context.text:
        stops = not context.text.settings.adapter or context.text.settings.adapter_until < 1
        if data.is_slider and context.text.network.adapters and stops:
            raise ValueError(
                "A slider's text adapter runs at both strengths, so it cannot stop. Set `adapter_until` to 1."
            )
        context.text.prepare(data, previews.conditioning if previews else (), room=context.memory.cap / 8)
    largest = context.objective.noised(data.largest(), np.random.default_rng(0), 1)
    probe = Probe(context, largest, settings.batch_size, several=len(batches(0)) > 1 or TEAM.size > 1)
    sizes = {(e.bucket, text.entry.size) for e in data.examples for text in e.variants[0].all_texts}
    return batches, Speed(context, probe, varied=len(sizes) > 1), identity


def train(
    model: Any,
    data: Data,
    settings: TrainSettings,
    watchers: Sequence[Watcher] = (),
    previews: Previews | None = None,
    text: TextTraining | None = None,
) -> Result:
    data = _checked(data, settings, text)
    with TrainingContext(model, None, settings, text) as context:
        batches, speed, identity = _prepare(context, data, previews)
        step, steps, bar = Stepper(context, settings.learning_rate), context.settings.steps, progress_bar()
        run = Run(context, step, data, identity, previews) if TEAM.rank == 0 else Follower(context, step)
        speed.tell = step.tell = run.tell
        with (
            run.opened(lambda: speed.start(step.done, step.choices_before)),
            TEAM.training(),
            closing(prefetch(batches, range(step.done, steps), threads=1)) as upcoming,
        ):
            while not run.finished:
                began, loss = perf_counter(), step(next(upcoming))
                speed.review(step.done, seconds := perf_counter() - began)
                run.after_step(loss, seconds)
                for watcher in watchers:
                    watcher(step.done)
                bar(step.done, steps)
    return Result(run.files, run.final.file.tensors, run.final.embedding, run.losses, step.done, run.name)
