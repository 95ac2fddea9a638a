"""The hidden folder in which files wait until they are whole. It is in their root, so that a rename places them."""

import itertools
import shutil
import uuid
from contextlib import suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock

from .. import limits
from .arrivals import format_bytes
from .outcome import Refused


class Staging:
    """Its lock tells other processes that it is in use, and ends with this process."""

    def __init__(self, root: Path) -> None:
        uploads = root / ".graft" / "uploads"
        uploads.mkdir(parents=True, exist_ok=True)
        _sweep(uploads)
        self._folder = uploads / uuid.uuid4().hex[:12]
        self._numbers = itertools.count()
        self._lock = _lock(self._folder)
        self._lock.acquire()
        self._folder.mkdir()

    def new_file(self) -> Path:
        return self._folder / str(next(self._numbers))

    def check_room(self, size: int) -> None:
        room = max(0, shutil.disk_usage(self._folder).free - limits.SPARE_DISK_BYTES)
        if size > room:
            raise Refused(f"it needs {format_bytes(size)}, and the disk has room for {format_bytes(room)}")

    def remove(self) -> None:
        _remove(self._folder, self._lock)


def _sweep(uploads: Path) -> None:
    """Remove what killed servers have left."""
    for folder in {path.with_suffix("") for path in uploads.iterdir()}:
        lock = _lock(folder)
        with suppress(OSError):  # as is filelock's Timeout, for an upload that is going on
            lock.acquire()
            _remove(folder, lock)


def _lock(folder: Path) -> BaseFileLock:
    return FileLock(folder.with_suffix(".lock"), timeout=0, thread_local=False)


def _remove(folder: Path, lock: BaseFileLock) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    lock.release()
    with suppress(OSError):
        Path(lock.lock_file).unlink()
