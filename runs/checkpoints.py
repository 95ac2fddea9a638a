"""Writes checkpoints behind the training thread's back, and reads the latest to resume from."""

import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

from ..adapters.export import AdapterFile
from ..host.progress import log
from ..storage import TEMPORARY, delete, pack, unpack, write_whole
from .folder import FORMAT_VERSION, RunFolder
from .metrics import Record, best_checkpoint

_STATES = 2  # the second is in case the first gets damaged


def latest_state(folder: RunFolder) -> dict[str, Any] | None:
    problems = []
    for path in reversed(folder.states().values()):
        try:
            return unpack(path.read_bytes(), FORMAT_VERSION)
        except ValueError as error:
            problems.append(f"Graft cannot resume from {path}: {error}.")
            log(problems[-1])
    if problems:
        raise RuntimeError(f"{problems[0]} Train under another name, or delete its folder to start this run again.")
    return None


class Checkpoints:
    def __init__(self, folder: RunFolder, keep: int, size: int) -> None:
        """Sets `size` bytes aside, so that even a full disk has room for a last checkpoint."""
        self._folder, self._keep, self._reserve = folder, keep, folder.path / f".reserve{TEMPORARY}"
        self._writer = ThreadPoolExecutor(1, "graft-save")
        self._pending: Future[None] | None = None
        for leftover in folder.path.rglob(f".*{TEMPORARY}"):
            delete(leftover)
        try:
            with self._reserve.open("wb") as file:
                os.posix_fallocate(file.fileno(), 0, size) if hasattr(os, "posix_fallocate") else file.truncate(size)
        except OSError:
            self.free_reserve()
            raise

    def save(
        self, state: dict[str, Any], files: dict[Path, AdapterFile], records: list[Record], then: Callable[[], Any]
    ) -> None:
        """Returns at once, unless the last one is still being written. Nothing else may change the arguments."""
        self.check(wait=True)
        self._pending = self._writer.submit(self._write, state, files, records, then)

    def check(self, wait: bool = False) -> None:
        """Raises whatever went wrong in writing."""
        if self._pending and (wait or self._pending.done()):
            pending, self._pending = self._pending, None
            pending.result()

    def _write(
        self, state: dict[str, Any], files: dict[Path, AdapterFile], records: list[Record], then: Callable[[], Any]
    ) -> None:
        folder, step = self._folder, state["step"]
        write_whole(folder.state(step), pack(state, FORMAT_VERSION))  # first: the rest can be made from it
        for path, file in files.items():
            path.parent.mkdir(exist_ok=True)
            with suppress(PermissionError) if path.exists() else nullcontext():  # from before a crash, and loaded now
                write_whole(path, file.content())
        best = best_checkpoint(folder, records)
        made = [(number, path) for number, path in folder.checkpoints().items() if number <= step]
        old = [p for number, path in made[: -self._keep] if number != best for p in (path, folder.embedding(path))]
        states = [path for number, path in folder.states().items() if number <= step]
        for path in (*old, *states[:-_STATES]):
            with suppress(OSError):  # on Windows, while it is loaded
                path.unlink()
        then()

    def discard_from(self, step: int) -> None:
        self.check(wait=True)
        for number, path in (*self._folder.checkpoints().items(), *self._folder.states().items()):
            if number >= step:
                delete(path)

    def free_reserve(self) -> None:
        delete(self._reserve)

    def close(self) -> None:
        self._writer.shutdown()
        self.free_reserve()
