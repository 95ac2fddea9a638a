"""Keeps the cache's entries readable while they are in use, even if the cache is deleted or another process trims it.

Each gets a second name, in a folder beside the cache. A hard link takes no room, and the content stays on the disk
for as long as either name does.
"""

import os
import shutil
import uuid
import weakref
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from filelock import FileLock, Timeout

from ..storage import delete


class Pins:
    """They are removed together with this object."""

    def __init__(self, cache_folder: Path) -> None:
        self.cache_folder = cache_folder

    @cached_property
    def folder(self) -> Path:
        shared = self.cache_folder.with_name(f"{self.cache_folder.name}_in_use")
        shared.mkdir(parents=True, exist_ok=True)
        _remove_abandoned(shared)
        folder = shared / uuid.uuid4().hex[:12]
        lock = _lock_of(folder)  # the system releases it if the process is killed
        lock.acquire()
        folder.mkdir()
        weakref.finalize(self, _remove, folder, lock)
        return folder

    def pin(self, name: str) -> None:
        """Raises FileNotFoundError if the cache has no such file."""
        # Strings, because making a Path for each of thousands of entries is slow.
        source = f"{self.cache_folder}{os.sep}{name}"
        target = f"{self.folder}{os.sep}{name}"
        try:
            os.link(source, target)
        except OSError:  # it is pinned already, or the drive has no hard links, as with exFAT
            self.folder.mkdir(parents=True, exist_ok=True)
            delete(Path(target))
            shutil.copyfile(source, target)


def _lock_of(folder: Path) -> FileLock:
    return FileLock(folder.with_suffix(".lock"), timeout=0, thread_local=False)


def _remove_abandoned(shared: Path) -> None:
    """Remove the pins of processes that were killed."""
    for folder in filter(Path.is_dir, shared.iterdir()):
        lock = _lock_of(folder)
        with suppress(Timeout):
            lock.acquire()
            _remove(folder, lock)


def _remove(folder: Path, lock: FileLock) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    lock.release()
    with suppress(OSError):
        Path(lock.lock_file).unlink()
