"""The steps that have changed the datasets under a root, so that each can be undone, also after a restart.

A step is a JSON Lines file in the root's .graft/history. Its first line has the format version and the label. Each
further line is a change of a file, or says that the step was undone or done again. A change is recorded before it is
made, and applies only to the bytes that it was made for. So a crash at any moment leaves a step that can be undone.
"""

import json
import os
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import takewhile
from pathlib import Path
from typing import Any

from ..prefetch import THREADS, prefetch
from ..sources.roots import Roots
from .changes import Change, digest_of, read_content, write_content

FORMAT_VERSION = 1
LOCK = threading.RLock()  # held from the reading of a dataset's file to its writing
_FOLDER = Path(".graft/history")
_LISTED_STEPS = 200


@dataclass(frozen=True)
class Step:
    journal: Path
    label: str
    undone_at: int | None  # on the clock that numbers the steps
    folders: frozenset[Path]  # of the files that it changed

    @property
    def id(self) -> str:
        return self.journal.stem

    @property
    def is_undone(self) -> bool:
        return self.undone_at is not None

    @property
    def time(self) -> float:
        return int(self.id) / 1e9


def start_step(root: Path, label: str) -> Path:
    """The journal of a new step."""
    folder = root / _FOLDER
    folder.mkdir(parents=True, exist_ok=True)
    journal = folder / f"{_now(root)}.jsonl"
    _append(journal, [{"version": FORMAT_VERSION, "label": label}])
    return journal


def is_open(journal: Path, size: int) -> bool:
    """Whether a step can take more changes: nothing has happened since its journal had this size."""
    is_latest = max(_numbers(_root_of(journal)), default=0) == int(journal.stem)
    return is_latest and journal.stat().st_size == size


def record(journal: Path, changes: Mapping[Path, Change]) -> None:
    root = _root_of(journal)

    def spelt(path: Path) -> str:
        """From the root, so that the root can be moved. A file under another root keeps its full path."""
        return (path.relative_to(root) if path.is_relative_to(root) else path).as_posix()

    _append(journal, [{"file": spelt(path), **change.to_record()} for path, change in changes.items()])


def recent_steps(roots: Roots, is_of_interest: Callable[[Path], bool]) -> list[Step]:
    """Those that changed a file in a folder of interest, the latest first. They reach back to one that still stands."""
    journals = sorted(((number, root) for root in roots.resolved for number in _numbers(root)), reverse=True)
    steps = []
    for number, root in journals:
        with suppress(FileNotFoundError):  # the user may delete the history at any time
            journal = root / _FOLDER / f"{number}.jsonl"
            step = _read_step(journal, journal.stat().st_size)
            if any(map(is_of_interest, step.folders)):
                steps.append(step)
                if len(steps) >= _LISTED_STEPS and not step.is_undone:
                    break
    return steps


def next_to_undo(steps: Sequence[Step]) -> Step | None:
    return next((step for step in steps if not step.is_undone), None)


def next_to_redo(steps: Sequence[Step]) -> Step | None:
    """The one that was undone last, unless a new step has been made since."""
    undone = takewhile(lambda step: step.is_undone, steps)
    since_latest = [step for step in undone if (step.undone_at or 0) > int(steps[0].id)]
    return max(reversed(since_latest), key=lambda step: step.undone_at or 0, default=None)


def set_undone(step: Step, is_undone: bool, roots: Roots, is_next: bool = True) -> list[str]:
    """Undoes a step, or does it again. Gives a sentence for each file that has changed since, and is left as it is.

    A step that can do nothing at all is passed over if it `is_next`, so that those before it can be reached.
    """
    with LOCK:
        changes = _changes_by_file(step.journal)
        if is_undone:
            changes = {path: [change.reversed() for change in reversed(made)] for path, made in changes.items()}
        refused = list(filter(None, prefetch(lambda path: _apply(path, changes[path], roots), changes, THREADS)))
        if is_next or len(refused) < len(changes):
            _append(step.journal, [{"undone": _now(_root_of(step.journal)) if is_undone else None}])
    return refused


def _apply(path: Path, changes: Sequence[Change], roots: Roots) -> str:
    """A sentence if the file cannot be brought to the end of these changes."""
    if not roots.holds(path):
        return f"{path.name} is no longer in a dataset folder, so it is left as it is."
    current = content = read_content(path)
    for change in changes:
        content = change.applied_to(content)
    if content != current:
        write_content(path, content)
    if digest_of(content) != changes[-1].after:
        return f"{roots.name(path)} has changed since that step, so it is left as it is."
    return ""


@lru_cache(10_000)
def _read_step(journal: Path, size: int) -> Step:
    """A journal only grows, so its size tells whether it has changed. One of another format has no folders."""
    label = ""
    undone_at = None
    folders = set()
    for line in _lines(journal):
        if line.get("version", FORMAT_VERSION) != FORMAT_VERSION:
            break
        label = line.get("label", label)
        undone_at = line.get("undone", undone_at)
        if "file" in line:
            folders.add(line["file"].rpartition("/")[0])
    return Step(journal, label, undone_at, frozenset(_root_of(journal) / folder for folder in folders))


def _changes_by_file(journal: Path) -> dict[Path, list[Change]]:
    root = _root_of(journal)
    changes = defaultdict(list)
    for line in _lines(journal):
        if "file" in line:
            changes[root / line["file"]].append(Change.from_record(line))
    return changes


def _lines(journal: Path) -> Iterator[dict[str, Any]]:
    """Without any that a crash or a full disk has cut short, since their changes were never made."""
    with journal.open("rb") as file:
        for line in file:
            with suppress(ValueError):
                yield json.loads(line)


def _append(journal: Path, lines: Iterable[Mapping[str, object]]) -> None:
    with journal.open("ab") as file:
        file.write("".join(f"\n{json.dumps(line)}" for line in lines).encode())  # each ends one that was cut short
        file.flush()
        os.fsync(file.fileno())


def _now(root: Path) -> int:
    """In nanoseconds, and after the root's latest step whatever the clock says."""
    return max(time.time_ns(), max(_numbers(root), default=0) + 1)


def _numbers(root: Path) -> list[int]:
    try:
        stems = [name.removesuffix(".jsonl") for name in os.listdir(root / _FOLDER)]  # noqa: PTH208
    except FileNotFoundError:
        return []
    return [int(stem) for stem in stems if stem.isdecimal()]


def _root_of(journal: Path) -> Path:
    return journal.parents[len(_FOLDER.parts)]
