"""What changes only now and then in a run: its checkpoints, its files and its settings."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from ..folder import RunFolder
from ..scores.verdict import Verdict
from .access import is_own_file, own_files
from .adapter_files import published_adapters
from .facts import facts_of
from .listing import folder_bytes
from .progress import Progress
from .scores import verdicts_of
from .words import Setting, settings_in_words


@dataclass(frozen=True)
class Checkpoint:
    """`Checkpoint` in web/views/types.ts."""

    step: int
    score: float | None  # its validation loss
    size: int
    resume_size: int  # 0 if it has no resume state
    has_embedding: bool


@dataclass(frozen=True)
class Parent:
    """`Origin` in web/views/types.ts."""

    run: str
    step: int
    changes: list[str]


@dataclass(frozen=True)
class Details:
    """`RunDetails` in web/views/types.ts."""

    checkpoints: list[Checkpoint]
    settings: list[Setting]
    parent: Parent | None
    adapters: list[str]  # the names of its finished files in output/loras, the newest last
    size: int
    resume_size: int
    has_workflow: bool
    scores: list[Verdict]


def details_of(folder: RunFolder, progress: Progress, private: bool = False) -> Details:
    """`private` leaves out all that could hold a caption, a training picture, or the name of a folder or file."""
    scores = {record["step"]: record["validation"] for record in progress.scores if "validation" in record}
    states = own_files(folder, folder.states())
    checkpoints = [
        Checkpoint(
            step=step,
            score=scores.get(step),
            size=_bytes([path]),
            resume_size=_bytes([states[step]] if step in states else []),
            has_embedding=is_own_file(folder, folder.embedding(path)),
        )
        for step, path in own_files(folder, folder.checkpoints()).items()
    ]
    parent = folder.settings().get("parent")
    return Details(
        checkpoints=checkpoints,
        settings=settings_in_words(facts_of(folder, progress), private),
        parent=Parent(parent["run"], parent["step"], [] if private else parent["changes"]) if parent else None,
        adapters=[] if private else [path.name for path in published_adapters(folder, progress.published)],
        size=folder_bytes(folder.path),
        resume_size=_bytes(states.values()),
        has_workflow=is_own_file(folder, folder.workflow),
        scores=[verdict.private() if private else verdict for verdict in verdicts_of(folder)],
    )


def _bytes(paths: Iterable[Path]) -> int:
    """A run that is training may have deleted some of them just now."""
    total = 0
    for path in paths:
        try:
            total += path.stat().st_size
        except FileNotFoundError:
            continue
    return total
