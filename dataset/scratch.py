"""A folder that one process uses for a while. If that process is killed, the next one removes it."""

import shutil
import uuid
from contextlib import suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock


class ScratchFolder:
    """A lock beside it says that it is in use. The system releases that when the process ends."""

    def __init__(self, parent: Path) -> None:
        parent.mkdir(parents=True, exist_ok=True)
        _remove_abandoned(parent)
        self.path = parent / uuid.uuid4().hex[:12]
        self._lock = _lock_of(self.path)
        self._lock.acquire()
        self.path.mkdir()

    def remove(self) -> None:
        _remove(self.path, self._lock)


def _lock_of(folder: Path) -> BaseFileLock:
    return FileLock(folder.with_suffix(".lock"), timeout=0, thread_local=False)


def _remove_abandoned(parent: Path) -> None:
    for folder in {path.with_suffix("") for path in parent.iterdir()}:
        lock = _lock_of(folder)
        with suppress(OSError):  # as is filelock's Timeout, for a folder in use
            lock.acquire()
            _remove(folder, lock)


def _remove(folder: Path, lock: BaseFileLock) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    lock.release()
    with suppress(OSError):
        Path(lock.lock_file).unlink()
