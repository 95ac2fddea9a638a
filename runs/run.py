"""A run's open folder on rank 0: what its callbacks share."""

import errno
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from ..host import folders
from ..host.progress import log, running_node
from ..offload.plan import ExecutionPlan
from ..training.loop import Control
from ..training.optimizers.optimizer_set import optimizer_state_bytes
from ..training.trainer import Trainer
from .checkpoints import CheckpointWriter
from .export import FinalFiles
from .folder import RunFolder, file_name
from .job import Job
from .live import LiveRun, announced
from .metadata import metadata
from .metrics import Metrics
from .report import Report
from .state import latest_state, restore_state
from .store import RunStore


@dataclass(frozen=True)
class Published:
    final: FinalFiles
    paths: list[Path]  # the adapter's, and the embedding's if there is one


@dataclass
class Run:
    job: Job
    folder: RunFolder
    metrics: Metrics
    checkpoints: CheckpointWriter
    report: Report
    live: LiveRun
    stored_plan: ExecutionPlan
    stored_step: int  # at which it was opened
    opening_note: str  # that the run continues, or why it does not continue another
    control: Control
    resources: ExitStack  # closed with the run, however that ends
    published: Published | None = field(default=None, init=False)  # once the run has ended well

    def notify(self, text: str) -> None:
        """Tells the user, in the log, the panel and the report."""
        log(text)
        self.metrics.add(self.job.trainer.steps_done, note=text)

    def metadata(self) -> dict[str, str]:
        """For a file of the adapter as it is now."""
        return metadata(self.folder.name, self.job.trainer, self.job.data, self.job.sources)


@contextmanager
def open_run(job: Job) -> Iterator[Run]:
    """Claims the run's folder. If that holds resume state, the trainer gets it, and so do the other ranks."""
    trainer = job.trainer
    settings = trainer.settings
    with ExitStack() as stack:
        stack.enter_context(_explaining_a_full_disk())
        claim = RunStore().claim(file_name(settings.name), job.recognition, settings.steps, job.initial_world_size)
        folder, note = stack.enter_context(claim)

        state = latest_state(folder)
        stored_plan = restore_state(trainer, state)
        if state:
            note = f"Continuing {folder.name} from step {trainer.steps_done:,}. {note}".strip()

        checkpoints = CheckpointWriter(folder, settings.keep_checkpoints, _checkpoint_bytes(trainer))
        stack.enter_context(closing(checkpoints))
        metrics = stack.enter_context(closing(Metrics(folder.metrics, trainer.steps_done)))

        # The Finish button ends a run early, and it stays ended until `steps` changes.
        ended_early = metrics.at(trainer.steps_done, "finished") == settings.steps
        finished = trainer.steps_done == settings.steps or ended_early
        trainer.distributed.broadcast((state, finished))
        del state  # it is as large as the optimiser's, and would live as long as the run

        live = LiveRun(("save", "preview", "finish") if job.previews else ("save", "finish"))
        stack.enter_context(announced(folder.name, running_node(), live))
        control = Control(should_stop=finished)
        report = Report(folder)
        yield Run(
            job, folder, metrics, checkpoints, report, live, stored_plan, trainer.steps_done, note, control, stack
        )


def within_output(path: Path) -> str:
    """For messages."""
    return path.relative_to(folders.output()).as_posix()


def _checkpoint_bytes(trainer: Trainer) -> int:
    """At most: the state and the adapter, with room for their headers."""
    parameters = trainer.model.parameters()
    weights = sum(parameter.nbytes + 2048 for parameter in parameters)
    return 2 * weights + optimizer_state_bytes(parameters, trainer.settings.optimizer) + 2**20


@contextmanager
def _explaining_a_full_disk() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise OSError(f"The disk with {folders.output()} is full. Make room and run again to continue.") from error
