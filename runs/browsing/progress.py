"""What a run's metrics say about how far it has come, and how its latest launch ended."""

import re
import threading
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from statistics import fmean
from typing import Any, Literal, Self

from ..folder import RunFolder
from ..metrics import Record
from .records import Cursor, read_from

type Ending = Literal["finished", "stopped", "failed"]

_RECENT_STEPS = 50  # over which the time of a step is averaged
_FOLLOWED_RUNS = 32

# Release 0.1.0 recorded these two events only as notes.
_SAVED_NOTE = re.compile(r"Saved (loras/.+?\.safetensors)\.(?: |$)")
_STOPPED_NOTE = "Stopped."


@dataclass
class Progress:
    step: int = 0
    ending: Ending | None = None  # None while it trains, and after a crash
    error: str | None = None
    summary: str = ""
    chosen: dict[str, object] = field(default_factory=dict)  # the settings of the trial that won its search
    scores: list[Record] = field(default_factory=list)  # the records of validation losses and baselines
    published: list[str] = field(default_factory=list)  # paths within the output folder, the newest last
    restarted: dict[str, Any] | None = None  # the checkpoint that it could have gone on from
    recent_seconds: deque[float] = field(default_factory=lambda: deque(maxlen=_RECENT_STEPS))

    @classmethod
    def of(cls, records: Iterable[Record]) -> Self:
        progress = cls()
        progress.add(records)
        return progress

    @property
    def step_seconds(self) -> float | None:
        return fmean(self.recent_seconds) if self.recent_seconds else None

    def add(self, records: Iterable[Record]) -> None:
        for record in records:
            self.step = int(record["step"])
            if "loss" in record:
                self._end(None)
                self.recent_seconds.append(record["seconds"])
            else:
                self._add_event(record)

    def copy(self) -> Self:
        return replace(
            self, scores=self.scores.copy(), published=self.published.copy(), recent_seconds=self.recent_seconds.copy()
        )

    def _add_event(self, record: Record) -> None:
        note = record.get("note", "")
        saved = _SAVED_NOTE.match(note)
        file = saved[1] if saved else record.get("published")
        self.summary = record.get("summary", self.summary)
        self.chosen = {} if "search_start" in record else record.get("settings", self.chosen)

        if "restarted" in record:
            self.restarted = record["restarted"] | {"starts_at": record["step"]}
        if "validation" in record or "baseline" in record:
            self.scores.append(record)
        if "opened" in record:
            self._end(None)
        if "branched_from" in record:  # all so far was the parent's
            self._end(None)
            self.published = []
            self.restarted = None
        if file:
            self.published = [*(other for other in self.published if other != file), file]
        if file or "finished" in record:
            self._end("finished")
        if record.get("stopped") == "error":
            self._end("failed", record.get("error"))
        elif self.ending is None and ("stopped" in record or note.startswith(_STOPPED_NOTE)):
            self._end("stopped")  # Cancel during the last preview leaves a run finished

    def _end(self, ending: Ending | None, error: str | None = None) -> None:
        self.ending = ending
        self.error = error


def current_progress(folder: RunFolder) -> Progress:
    """Reads only what has been added since the last call for this run."""
    return _follower(folder.metrics).catch_up()


def read_whole(folder: RunFolder) -> tuple[list[Record], Cursor]:
    """All of a run's records. `current_progress` then need not read them again."""
    return _follower(folder.metrics).start_again()


class _Follower:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.RLock()  # requests are served in several threads
        self._progress = Progress()
        self._cursor = Cursor()

    def start_again(self) -> tuple[list[Record], Cursor]:
        with self._lock:
            records, cursor = read_from(self._path, 0)
            self._progress = Progress.of(records)
            self._cursor = cursor
            return records, cursor

    def catch_up(self) -> Progress:
        with self._lock:
            if self._cursor.is_within(self._path):
                records, cursor = read_from(self._path, self._cursor.offset)
                progress = self._progress.copy()  # another request may be reading the last one
                progress.add(records)
                self._progress = progress
                self._cursor = cursor
            else:
                self.start_again()
            return self._progress


_follower = lru_cache(_FOLLOWED_RUNS)(_Follower)
