"""From Train LoRA's inputs to a trainer that is ready for its first step. Every rank does this alike."""

import math
from dataclasses import dataclass
from functools import partial
from typing import TypedDict

import numpy as np

from ..dataset.data import Data
from ..host.progress import log
from ..host.signatures import clip_signature, model_signature
from ..sampling.previews import Previews
from ..storage import despite_deletion, digest
from ..training.batches import Batches
from ..training.context import TrainingContext
from ..training.distributed import DistributedState
from ..training.effects import check_inputs_have_effect
from ..training.model import TrainableModel, build_model
from ..training.optimizers import OPTIMIZERS, optimizer_problem
from ..training.optimizers.optimizer_set import estimates_jointly
from ..training.settings import TrainSettings
from ..training.text_encoder import TextTraining
from ..training.trainer import Trainer
from ..training.tuning.probe import Probe, SizeClass
from ..training.validation import choose_held_out
from .branch import Fork
from .export import Exporter
from .folder import RunFolder, file_name
from .identity import Sources, differences, sample_keys
from .kept import Choices, choose, samples_file
from .recognition import Recognition
from .search.inputs import check_candidates_fit, check_search
from .store import RunStore


class Workflow(TypedDict):
    """What Train LoRA was queued from, so that it can be opened again."""

    workflow: object  # the editor's graph. None if it came from the API or the command.
    prompt: object  # the graph in the API's format
    node: str  # Train LoRA's id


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
    choices: Choices
    samples_file: bytes
    workflow: Workflow | None


def check_inputs(data: Data, settings: TrainSettings, text: TextTraining | None) -> None:
    """Refuses all that can be refused without the model."""
    file_name(settings.name)
    problem = optimizer_problem(settings.optimizer.optimizer, settings.optimizer.arguments)
    if problem:
        raise RuntimeError(problem)
    recipe = OPTIMIZERS[settings.optimizer.optimizer]
    recipe.check_rate("learning_rate", settings.learning_rate)
    if text and text.settings.adapter and not estimates_jointly(settings.optimizer):
        recipe.check_rate("adapter_learning_rate", text.settings.adapter_learning_rate)
    if text and text.settings.token:
        recipe.check_rate("token_learning_rate", text.settings.token_learning_rate)
    examples = data.with_role("train")
    if not examples:
        raise ValueError("There is nothing to learn from: no dataset that reaches Train LoRA has the role `train`.")
    Fork.parse(settings.branch_from)
    choose_held_out(data, settings.validation_share)  # which refuses too few pictures
    if settings.search:
        check_search(data, settings)
    if settings.loss.preservation_weight and not any(example.variants[0].class_text for example in examples):
        raise ValueError("`preservation_weight` needs both `trigger` and `class_words` in Load Dataset.")


def prepare_job(
    context: TrainingContext,
    data: Data,
    settings: TrainSettings,
    previews: Previews | None,
    text: TextTraining | None,
    distributed: DistributedState,
    workflow: Workflow | None = None,
) -> Job:
    sources = sources_of(context, text)
    recognition = Recognition(data, settings, sources)
    choices = _agreed_choices(data, settings, recognition, distributed)
    samples = samples_file(data, settings, choices)
    data = choices.applied(data)
    batch_size = settings.samples_per_step * choices.ranks
    settings = _with_epochs_as_steps(settings, choices.epoch_samples, batch_size)
    fork = recognition.fork
    if fork and fork.step >= settings.steps:
        length = "epochs" if settings.optimizer.epochs else "steps"
        raise ValueError(
            f"The branch starts at step {fork.step:,}, and the run ends at step {settings.steps:,}. Raise `{length}`."
        )

    model = build_model(context, settings, data, text, previews.conditioning if previews else (), choices.revision)
    if settings.search:
        check_candidates_fit(model)
    batches = Batches(data, model.objective, batch_size, settings.seed, distributed.rank, distributed.world_size)

    largest, *smaller = _size_classes(model, data)
    accumulates = len(batches(0)) > 1 or distributed.world_size > 1
    probe = Probe(model, largest.largest, settings.batch_size, accumulates, smaller)
    memory = probe.plan_memory()
    memory.retry_on_oom(partial(check_inputs_have_effect, model, data))
    trainer = Trainer(model, memory, distributed)
    return Job(
        trainer, batches, probe, Exporter(model), data, previews, sources, recognition, choices, samples, workflow
    )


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
        model=model_signature(context.denoiser.patcher),
        adapter_files={widget: file.digest for widget, file in files.items() if file},
        clip=clip_signature(text.clip) if text else None,
        text_settings=text.settings if text else None,
    )


def _agreed_choices(
    data: Data, settings: TrainSettings, recognition: Recognition, distributed: DistributedState
) -> Choices:
    """Rank 0's, since only that reads the run's folder. Also checks that every rank is in the same run."""
    own: tuple[object, ...] = ()
    if distributed.rank == 0:
        own = despite_deletion(
            lambda: choose(data, settings, recognition, _earlier_run(settings, recognition), distributed.world_size)
        )
    keys = digest(repr(sample_keys(data, settings))) if distributed.world_size > 1 else ""
    identity_on_rank_0, keys_on_rank_0, values = distributed.broadcast((recognition.identity, keys, tuple(own)))
    changed = differences(identity_on_rank_0, recognition.identity)
    if changed or keys != keys_on_rank_0:
        reasons = "; ".join(changed) or "its files have other names"
        raise ValueError(f"Rank {distributed.rank} differs from rank 0: {reasons}.")

    choices = Choices._make(values)
    if choices.ranks != distributed.world_size:
        samples = settings.samples_per_step * choices.ranks
        log(f"This run was started on {choices.ranks} ranks, so its {samples} samples a step are shared among these.")
    return choices


def _earlier_run(settings: TrainSettings, recognition: Recognition) -> RunFolder | None:
    """The run itself if it has started, or else its parent."""
    found = RunStore().find(file_name(settings.name), recognition, settings.steps)
    if found and found.step_reached():
        return found
    return recognition.fork.folder() if recognition.fork else None


def _with_epochs_as_steps(settings: TrainSettings, samples: int, batch_size: int) -> TrainSettings:
    steps_per_epoch = math.ceil(samples / batch_size)
    steps = settings.optimizer.epochs * steps_per_epoch or settings.steps
    save_every = settings.save_every_epochs * steps_per_epoch or settings.save_every
    return settings.model_copy(update={"steps": steps, "save_every": save_every})
