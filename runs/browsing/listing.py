"""The list of all runs. It reads only the ends of their metrics, so that hundreds of runs take a moment."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from .. import live
from ..folder import RunFolder
from .access import DAMAGE, entries
from .facts import model_name
from .progress import Progress
from .records import last_records
from .status import State, state_of

_FIRST_PICTURE_OF_A_STEP = re.compile(r"(\d+)_0_\w+\.(png|webp|mp4)")
_REMEMBERED_RUNS = 8192


@dataclass(frozen=True)
class Summary:
    """`RunSummary` in web/views/types.ts."""

    run: str
    state: State
    size: int  # bytes
    updated: float  # Unix time
    model: str = ""
    step: int = 0
    steps: int = 0
    thumbnail: str | None = None  # the name of its latest preview
    parent: str | None = None
    triggers: tuple[str, ...] = ()


def summaries(runs: Iterable[RunFolder]) -> list[Summary]:
    """The most recently changed first."""
    return sorted(map(_summary, runs), key=lambda summary: -summary.updated)


def folder_bytes(path: Path) -> int:
    """Files that are being written and the disk's reserve are left out, since they go when the run ends."""
    total = 0
    for entry in entries(path):
        with suppress(OSError):  # it has just been deleted
            if entry.is_dir():
                total += folder_bytes(Path(entry))
            elif not entry.name.startswith("."):
                total += entry.stat().st_size
    return total


def _summary(folder: RunFolder) -> Summary:
    try:
        lasting = [entry for entry in entries(folder.path) if not entry.name.startswith(".")]
        stamp = tuple((entry.name, entry.stat().st_mtime_ns, entry.stat().st_size) for entry in lasting)
        read = _read.__wrapped__ if folder.name in live.RUNNING else _read
        summary, progress = read(folder, stamp)
        return replace(summary, state=state_of(folder, progress))
    except DAMAGE:
        return Summary(folder.name, "damaged", folder_bytes(folder.path), updated=0)


@lru_cache(_REMEMBERED_RUNS)
def _read(folder: RunFolder, stamp: tuple[tuple[str, int, int], ...]) -> tuple[Summary, Progress]:
    """`stamp` has the name, time and size of all that is directly in the folder. A subfolder's time shows new files."""
    settings = folder.settings()
    progress = Progress.of(last_records(folder.metrics))
    parent = settings.get("parent")
    described_in = folder.metrics.name, folder.settings_file.name
    summary = Summary(
        run=folder.name,
        state="crashed",
        size=folder_bytes(folder.path),
        updated=max(modified for name, modified, _ in stamp if name in described_in) / 1e9,
        model=model_name(folder, settings),
        step=progress.step,
        steps=int(settings["steps"]),
        thumbnail=_latest_picture(folder),
        parent=str(parent["run"]) if parent else None,
        triggers=tuple(map(str, settings.get("triggers", []))),
    )
    return summary, progress


def _latest_picture(folder: RunFolder) -> str | None:
    matches = (_FIRST_PICTURE_OF_A_STEP.fullmatch(entry.name) for entry in entries(folder.previews))
    latest = max(filter(None, matches), key=lambda match: int(match[1]), default=None)
    return latest[0] if latest else None
