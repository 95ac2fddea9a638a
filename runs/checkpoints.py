"""Writes checkpoints in a thread of its own, while training goes on."""

import os
import shutil
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ..adapters.export import AdapterFile
from ..storage import TEMPORARY, delete, despite_deletion, pack, write_whole
from ..training.trainer import StateDict
from .folder import FORMAT_VERSION, RunFolder
from .metrics import Record, best_checkpoint

_STATES_ALWAYS_KEPT = 2  # the second is in case the first gets damaged
_ROOM_WANTED = 10  # in checkpoints. With less free space, older checkpoints give up their resume state.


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
        self._wanted_bytes = _ROOM_WANTED * reserved_bytes
        self._latest_files: list[Path] = []
        self.latest_step: int | None = None  # that `save` was given
        self.seconds = 0.0  # for which the latest save held training up
        for leftover in folder.path.rglob(f".*{TEMPORARY}"):  # from a process that was killed
            delete(leftover)
        try:
            despite_deletion(lambda: _allocate(self._reserve, reserved_bytes))
        except OSError:
            self.free_reserve()
            raise

    def save(self, checkpoint: Checkpoint, afterwards: Callable[[], object]) -> None:
        """Returns at once, unless the last checkpoint is still being written."""
        self.wait()
        self.latest_step = checkpoint.step
        self._latest_files = [self._folder.state(checkpoint.step), *checkpoint.files]
        self._pending = self._thread.submit(self._write, checkpoint, afterwards)

    def has_lost_the_latest(self) -> bool:
        """Whether one of its files was deleted, or could not be written."""
        is_writing = self._pending is not None and not self._pending.done()
        return not is_writing and not all(path.exists() for path in self._latest_files)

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
            existed = path.exists()
            try:
                write_whole(path, file.content())
            except PermissionError:
                if not existed:  # one from before a crash may be loaded now, and Windows then keeps it
                    raise
        self._delete_old_files(checkpoint)
        afterwards()

    def _delete_old_files(self, checkpoint: Checkpoint) -> None:
        """A kept checkpoint keeps its resume state too, so that a branch from it is exact."""
        folder = self._folder
        best = best_checkpoint(folder, checkpoint.records)
        adapters = [(step, path) for step, path in folder.checkpoints().items() if step <= checkpoint.step]
        for step, path in adapters[: -self._keep]:
            if step != best:
                _try_to_delete(path)
                _try_to_delete(folder.embedding(path))

        kept = folder.checkpoints()
        states = [(step, path) for step, path in folder.states().items() if step <= checkpoint.step]
        for step, path in sorted(states[:-_STATES_ALWAYS_KEPT], key=lambda state: state[0] in kept):
            if step not in kept or self._is_short_of_room():
                _try_to_delete(path)

    def _is_short_of_room(self) -> bool:
        with suppress(FileNotFoundError):
            return shutil.disk_usage(self._folder.path).free < self._wanted_bytes
        return False


def _try_to_delete(path: Path) -> None:
    with suppress(OSError):  # on Windows, while it is loaded
        path.unlink()


def _allocate(path: Path, size: int) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        if hasattr(os, "posix_fallocate"):
            os.posix_fallocate(file.fileno(), 0, size)
        else:
            file.truncate(size)
