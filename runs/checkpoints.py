"""Writes checkpoints in a thread of its own, while training goes on."""

import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ..adapters.export import AdapterFile
from ..storage import TEMPORARY, delete, pack, write_whole
from ..training.trainer import StateDict
from .folder import FORMAT_VERSION, RunFolder
from .metrics import Record, best_checkpoint

_STATES_KEPT = 2  # the second is in case the first gets damaged


@dataclass(frozen=True)
class Checkpoint:
    """Copies on the CPU, which nothing changes any more."""

    step: int
    state: StateDict
    files: Mapping[Path, AdapterFile]  # in the order in which they are written
    records: Sequence[Record]  # the metrics so far


class CheckpointWriter:
    def __init__(self, folder: RunFolder, keep: int, reserved_bytes: int) -> None:
        """Sets disk space aside, so that even a full disk has room for a last checkpoint."""
        self._folder = folder
        self._keep = keep
        self._reserve = folder.path / f".reserve{TEMPORARY}"
        self._thread = ThreadPoolExecutor(1, "graft-save")
        self._pending: Future[None] | None = None
        for leftover in folder.path.rglob(f".*{TEMPORARY}"):  # from a process that was killed
            delete(leftover)
        try:
            _allocate(self._reserve, reserved_bytes)
        except OSError:
            self.free_reserve()
            raise

    def save(self, checkpoint: Checkpoint, afterwards: Callable[[], object]) -> None:
        """Returns at once, unless the last checkpoint is still being written."""
        self.wait()
        self._pending = self._thread.submit(self._write, checkpoint, afterwards)

    def wait(self) -> None:
        """Until all is on disk. Raises whatever went wrong in writing."""
        pending = self._pending
        self._pending = None
        if pending:
            pending.result()

    def raise_if_failed(self) -> None:
        if self._pending and self._pending.done():
            self.wait()

    def discard_from(self, step: int) -> None:
        self.wait()
        for files in (self._folder.checkpoints(), self._folder.states()):
            for file_step, path in files.items():
                if file_step >= step:
                    delete(path)

    def free_reserve(self) -> None:
        delete(self._reserve)

    def close(self) -> None:
        self._thread.shutdown()
        self.free_reserve()

    def _write(self, checkpoint: Checkpoint, afterwards: Callable[[], object]) -> None:
        # The state goes first, since the rest can be made from it.
        write_whole(self._folder.state(checkpoint.step), pack(checkpoint.state, FORMAT_VERSION))
        for path, file in checkpoint.files.items():
            path.parent.mkdir(exist_ok=True)
            existed = path.exists()
            try:
                write_whole(path, file.content())
            except PermissionError:
                if not existed:  # one from before a crash may be loaded now, and Windows then keeps it
                    raise
        self._delete_old_files(checkpoint)
        afterwards()

    def _delete_old_files(self, checkpoint: Checkpoint) -> None:
        folder = self._folder
        best = best_checkpoint(folder, checkpoint.records)
        states = [path for step, path in folder.states().items() if step <= checkpoint.step]
        adapters = [(step, path) for step, path in folder.checkpoints().items() if step <= checkpoint.step]
        old = states[:-_STATES_KEPT]
        for step, path in adapters[: -self._keep]:
            if step != best:
                old += path, folder.embedding(path)
        for path in old:
            with suppress(OSError):  # on Windows, while it is loaded
                path.unlink()


def _allocate(path: Path, size: int) -> None:
    with path.open("wb") as file:
        if hasattr(os, "posix_fallocate"):
            os.posix_fallocate(file.fileno(), 0, size)
        else:
            file.truncate(size)
