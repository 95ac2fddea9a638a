"""A whole run, from MODEL and data to a file. This is what Train LoRA calls."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from torch import Tensor

from ..adapters.export import AdapterFile
from ..dataset.data import Data
from ..host.progress import log, progress_bar
from ..host.protocols import ModelPatcher
from ..offload.plan import ExecutionPlan
from ..sampling.inputs import PreviewInputs
from ..sampling.previews import Previews
from ..storage import write_whole
from ..training.context import TrainingContext
from ..training.distributed import DistributedState
from ..training.lookahead import Lookahead
from ..training.loop import Callback, Control, Step, fit
from ..training.settings import TrainSettings
from ..training.text_encoder import TextTraining
from ..training.trainer import Trainer
from ..training.tuning.arithmetic import ArithmeticTuner
from ..training.tuning.compiling import CompileTuner
from .callbacks import RUN_CALLBACKS
from .callbacks.publishing import Publishing
from .job import Job, Workflow, check_inputs, prepare_job
from .live import LiveRun
from .opening import open_run
from .search.judge import Judge, Reporter
from .search.stopping import EarlyStopping
from .search.trials import Trials
from .state import restore_state


@dataclass(frozen=True)
class Result:
    files: list[Path]  # the adapter's, and the embedding's if there is one. Only rank 0 writes them.
    tensors: dict[str, Tensor]
    embedding: AdapterFile | None
    losses: list[float]
    steps: int
    run: str

    @property
    def file(self) -> Path:
        return self.files[0]


def train(
    model: ModelPatcher,
    data: Data,
    settings: TrainSettings,
    previews: PreviewInputs | None = None,
    text: TextTraining | None = None,
    distributed: DistributedState | None = None,
    callbacks: Sequence[Callback] = (),
    workflow: Workflow | None = None,
) -> Result:
    """Trains a new run or continues one, and saves the adapter. `callbacks` watch it, after the run's own."""
    data = data.for_model(model)
    check_inputs(data, settings, text)
    prepared = previews.following(data).for_model(model, trains_text=text is not None) if previews else None
    return train_checked(model, data, settings, prepared, text, distributed, callbacks, workflow)


def train_checked(
    model: ModelPatcher,
    data: Data,
    settings: TrainSettings,
    previews: Previews | None,
    text: TextTraining | None,
    distributed: DistributedState | None,
    callbacks: Sequence[Callback],
    workflow: Workflow | None,
) -> Result:
    """As `train`, with inputs that have been checked, and encoded for this model."""
    distributed = distributed or DistributedState()
    with TrainingContext(model, settings, text.clip if text else None) as context:
        job = prepare_job(context, data, settings, previews, text, distributed, workflow)
        if distributed.rank == 0:
            return _train_on_rank_0(job, callbacks)
        return _train_on_another_rank(job, callbacks)


def _train_on_rank_0(job: Job, callbacks: Sequence[Callback]) -> Result:
    with open_run(job) as run:
        if run.is_past_steps:  # it keeps its step and its checkpoints
            run.notify(run.opening_note)
            Publishing(run).on_end(job.trainer)
        else:
            watchers = [_Activity(run.live, "Training"), *(callback(run) for callback in RUN_CALLBACKS), *callbacks]
            tuning = [_Activity(run.live, "Tuning for speed")]
            reporter = Reporter(run.metrics.add, run.notify, run.live.doing)
            _tune_and_fit(job, run.stored_plan, reporter, watchers, run.control, tuning)

    assert run.published is not None
    for path, content in run.published.contents.items():
        if not path.exists():  # it was deleted during the last preview
            write_whole(path, content)
    final = run.published.final
    steps = job.trainer.steps_done
    files = list(run.published.contents)
    return Result(files, final.adapter.tensors, final.embedding, run.metrics.losses(steps), steps, run.folder.name)


def _train_on_another_rank(job: Job, callbacks: Sequence[Callback]) -> Result:
    """It gets its state from `open_run` on rank 0, and writes nothing."""
    trainer = job.trainer
    state, finished = trainer.distributed.broadcast((None, False))
    stored_plan = restore_state(trainer, state)
    del state
    history = _LossHistory()
    _tune_and_fit(job, stored_plan, Reporter(notify=log), [history, *callbacks], Control(should_stop=finished))
    with trainer.optimizers.averaged():
        final = job.exporter.final(metadata={})
    return Result([], final.adapter.tensors, final.embedding, history.losses, trainer.steps_done, trainer.settings.name)


def _tune_and_fit(
    job: Job,
    stored_plan: ExecutionPlan,
    reporter: Reporter,
    callbacks: Sequence[Callback],
    control: Control,
    before_tuners: Sequence[Callback] = (),
) -> None:
    if not control.should_stop:
        steering = (
            ArithmeticTuner(job.probe, stored_plan.eight_bit, reporter.notify),
            *_search(job, control, reporter),
            CompileTuner(job.trainer, job.probe, stored_plan.compiled, _sizes_vary(job.data), reporter.notify),
        )
        callbacks = [*before_tuners, *steering, *callbacks, Lookahead(job.batches)]
    elif job.trainer.search and job.trainer.search.may_have_work_left:  # it was stopped at its last step
        callbacks = [*_search(job, control, reporter), *callbacks]
    # The progress bar comes last, because it is what raises on Cancel.
    fit(job.trainer, job.batches, [*callbacks, _ProgressBar()], control)


def _search(job: Job, control: Control, reporter: Reporter) -> Iterator[Callback]:
    settings = job.trainer.settings.search
    if settings is None:
        return
    judge = Judge(job.trainer, job.data, reporter)
    yield Trials(job.trainer, job.probe, judge, reporter)
    if settings.stop_early:
        yield EarlyStopping(job.trainer, control, judge, reporter)


def _sizes_vary(data: Data) -> bool:
    sizes = {(example.bucket, text.entry.size) for example in data.examples for text in example.variants[0].all_texts}
    return len(sizes) > 1


class _Activity(Callback):
    """Names, for the panel, what the callbacks after this one do."""

    def __init__(self, live: LiveRun, activity: str) -> None:
        self._live = live
        self._activity = activity

    def on_start(self, trainer: Trainer) -> None:
        self._live.activity = self._activity

    def on_step(self, trainer: Trainer, step: Step) -> None:
        self._live.activity = self._activity


class _ProgressBar(Callback):
    def __init__(self) -> None:
        self._update = progress_bar()

    def on_step(self, trainer: Trainer, step: Step) -> None:
        self._update(step.number, trainer.settings.steps)


class _LossHistory(Callback):
    def __init__(self) -> None:
        self.losses: list[float] = []

    def on_step(self, trainer: Trainer, step: Step) -> None:
        if step.loss is not None:
            self.losses.append(step.loss)
