"""From Train LoRA's inputs to a trainer that is ready for its first step. Every rank does this alike."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from ..dataset.data import Data
from ..host.identity import clip_identity, fingerprint
from ..host.progress import log
from ..sampling.previews import Previews
from ..training.batches import Batches
from ..training.context import TrainingContext
from ..training.distributed import DistributedState
from ..training.effects import check_inputs_have_effect
from ..training.model import TrainableModel, build_model
from ..training.optimizers import OPTIMIZERS, optimizer_problem
from ..training.settings import TrainSettings
from ..training.text_encoder import TextTraining
from ..training.trainer import Trainer
from ..training.tuning.probe import Probe, SizeClass
from ..training.validation import hold_out
from .export import Exporter
from .folder import file_name
from .identity import Sources, differences
from .migration import Recognition, revision_of
from .store import RunStore


@dataclass(frozen=True)
class Job:
    """A run that has passed every check, and has written nothing yet."""

    trainer: Trainer
    batches: Batches
    probe: Probe
    exporter: Exporter
    data: Data
    previews: Previews | None
    sources: Sources
    recognition: Recognition
    initial_world_size: int  # at the run's first launch. It fixes the batch size, however many ranks go on with it.


def check_inputs(data: Data, settings: TrainSettings, text: TextTraining | None) -> None:
    """Refuses all that can be refused without the model."""
    file_name(settings.name)
    problem = optimizer_problem(settings.optimizer.optimizer)
    if problem:
        raise RuntimeError(problem)
    recipe = OPTIMIZERS[settings.optimizer.optimizer]
    recipe.check_rate("learning_rate", settings.learning_rate)
    if text and text.settings.adapter:
        recipe.check_rate("adapter_learning_rate", text.settings.adapter_learning_rate)
    if text and text.settings.token:
        recipe.check_rate("token_learning_rate", text.settings.token_learning_rate)
    examples = data.with_role("train")
    if not examples:
        raise ValueError("There is nothing to learn from: no dataset that reaches Train LoRA has the role `train`.")
    hold_out(data, settings.validation_share)  # which refuses too few pictures
    if settings.loss.preservation_weight and not any(example.variants[0].class_text for example in examples):
        raise ValueError("`preservation_weight` needs both `trigger` and `class_words` in Load Dataset.")


def prepare_job(
    context: TrainingContext,
    data: Data,
    settings: TrainSettings,
    previews: Previews | None,
    text: TextTraining | None,
    distributed: DistributedState,
) -> Job:
    sources = sources_of(context, text)
    recognition = _hold_out(data, settings, sources, distributed)
    data = recognition.data
    ranks, epoch_samples, revision = _as_started(settings, recognition, distributed)
    recognition.record_revision(revision)
    batch_size = settings.samples_per_step * ranks
    settings = _with_epochs_as_steps(settings, epoch_samples, batch_size)

    model = build_model(context, settings, data, text, previews.conditioning if previews else (), revision)
    batches = Batches(data, model.objective, batch_size, settings.seed, distributed.rank, distributed.world_size)

    largest, *smaller = _size_classes(model, data)
    accumulates = len(batches(0)) > 1 or distributed.world_size > 1
    probe = Probe(model, largest.largest, settings.batch_size, accumulates, smaller)
    memory = probe.plan_memory()
    memory.retry_on_oom(partial(check_inputs_have_effect, model, data))
    trainer = Trainer(model, memory, distributed)
    return Job(trainer, batches, probe, Exporter(model), data, previews, sources, recognition, ranks)


def _hold_out(data: Data, settings: TrainSettings, sources: Sources, distributed: DistributedState) -> Recognition:
    """Near-duplicates stay on one side. But a run keeps its split, and release 0.1.0 paid them no regard."""
    if settings.validation_share and any(example.twin_of for example in data.examples):
        earlier = Recognition(hold_out(data, settings.validation_share, twins_together=False), settings, sources)
        is_stored = distributed.rank == 0 and RunStore().started(file_name(settings.name), earlier) is not None
        if distributed.broadcast(is_stored):
            return earlier
    return Recognition(hold_out(data, settings.validation_share, twins_together=True), settings, sources)


def _size_classes(model: TrainableModel, data: Data) -> list[SizeClass]:
    def samples(part: Data) -> int:
        return sum(example.repeats for example in part.examples)

    classes = []
    for part in data.by_size():
        largest = model.objective.noised(part.largest(), np.random.default_rng(0), weight=1)
        classes.append(SizeClass(largest, samples(part) / samples(data)))
    return classes


def sources_of(context: TrainingContext, text: TextTraining | None) -> Sources:
    files = {"continue_from": context.continued_file, "helper": context.helper_file}
    return Sources(
        model=fingerprint(context.denoiser.patcher),
        adapter_files={widget: file.digest for widget, file in files.items() if file},
        clip=clip_identity(text.clip) if text else None,
        text_settings=text.settings if text else None,
    )


def _as_started(
    settings: TrainSettings, recognition: Recognition, distributed: DistributedState
) -> tuple[int, int, int]:
    """The ranks, the samples in an epoch and the revision of the families' defaults at the run's start.

    Also checks that every rank is in the same run.
    """
    identity = recognition.identity
    stored = RunStore().started(file_name(settings.name), recognition) if distributed.rank == 0 else None
    ranks = stored["ranks"] if stored else distributed.world_size
    own = (identity, ranks, recognition.epoch_samples(stored), revision_of(stored))
    identity_on_rank_0, ranks, epoch_samples, revision = distributed.broadcast(own)
    changed = differences(identity_on_rank_0, identity)
    if changed:
        raise ValueError(f"Rank {distributed.rank} differs from rank 0: {'; '.join(changed)}.")
    if ranks != distributed.world_size:
        samples = settings.samples_per_step * ranks
        log(f"This run was started on {ranks} ranks, so its {samples} samples a step are shared among these.")
    return ranks, epoch_samples, revision


def _with_epochs_as_steps(settings: TrainSettings, samples: int, batch_size: int) -> TrainSettings:
    if not settings.optimizer.epochs:
        return settings
    return settings.model_copy(update={"steps": settings.optimizer.epochs * math.ceil(samples / batch_size)})
