"""A run's open folder on rank 0: what its callbacks share."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path

from ..adapters.export import AdapterFile
from ..host import folders
from ..host.progress import log
from ..offload.plan import ExecutionPlan
from ..training.loop import Control
from .checkpoints import Checkpoint, CheckpointWriter
from .claim import Claim
from .export import FinalFiles
from .folder import RunFolder
from .job import Job
from .live import LiveRun
from .metadata import metadata
from .metrics import Metrics, Record
from .report import Report
from .state import capture_state


@dataclass(frozen=True)
class Published:
    final: FinalFiles
    contents: dict[Path, bytes]  # the adapter's, and the embedding's if there is one


@dataclass
class Run:
    job: Job
    claim: Claim
    metrics: Metrics
    checkpoints: CheckpointWriter
    report: Report
    live: LiveRun
    stored_plan: ExecutionPlan
    stored_step: int  # at which it was opened
    opening_note: str  # that the run continues, or why it does not continue another
    is_past_steps: bool  # if so, the trainer is at the checkpoint nearest to `steps`, only to publish it
    control: Control
    resources: ExitStack  # closed with the run, however that ends
    published: Published | None = field(default=None, init=False)  # once the run has ended well

    @property
    def folder(self) -> RunFolder:
        return self.claim.folder

    def notify(self, text: str) -> None:
        """Tells the user, in the log and the panel."""
        log(text)
        self.metrics.add(self.metrics.step, note=text)

    def metadata(self) -> dict[str, str]:
        """For a file of the adapter as it is now."""
        return metadata(self.folder.name, self.job.trainer, self.job.data, self.job.sources)

    def checkpoint(self) -> Checkpoint:
        """Of the run as it is now. A trial has resume state but no adapter, since it may yet lose."""
        trainer = self.job.trainer
        files = {} if trainer.is_on_trial else self._checkpoint_files()
        state = capture_state(trainer, self.stored_plan, self.stored_step)
        return Checkpoint(trainer.steps_done, state, files, self.metrics.records.copy())

    def _checkpoint_files(self) -> dict[Path, AdapterFile]:
        trainer = self.job.trainer
        with trainer.optimizers.averaged():
            embedding = self.job.exporter.embedding()
            adapter = self.job.exporter.checkpoint(self.metadata())
        path = self.folder.checkpoint(trainer.steps_done)
        files = {self.folder.embedding(path): embedding} if embedding else {}
        files[path] = adapter  # last, since it marks the checkpoint as complete
        return files

    def write_report(self, records: Sequence[Record]) -> None:
        try:
            with suppress(FileNotFoundError):  # the folder is being deleted, and is mended before the next report
                self.report.write(list(records))
        except Exception:  # no report is worth a run
            logging.exception("Graft: the report could not be written")


def within_output(path: Path) -> str:
    """For messages."""
    return path.relative_to(folders.output()).as_posix()
