"""A run's state at this moment. It is small enough to send every second."""

import zlib
from dataclasses import dataclass
from typing import Any, Literal

from .. import live
from ..folder import RunFolder
from ..metrics import beats_model_alone, best_checkpoint
from .access import find_run, own_files
from .adapter_files import published_adapters
from .locks import is_training
from .progress import Ending, Progress
from .scores import scoring_times

type State = Ending | Literal["training", "crashed", "damaged"]


@dataclass(frozen=True)
class Status:
    """`RunStatus` in web/views/types.ts."""

    run: str
    state: State
    step: int = 0
    steps: int = 0
    error: str | None = None
    activity: str | None = None
    step_seconds: float | None = None
    seconds_left: float | None = None
    saved: int | None = None  # the step of the latest checkpoint
    best: int | None = None
    beats_model_alone: bool | None = None  # whether the best checkpoint does
    continues_from: int = 0
    has_resume_state: bool = False  # at that step
    newest_file: str | None = None  # of the finished adapters that are still there
    offer: dict[str, Any] | None = None  # another run's checkpoint, from which it could go on instead
    offered: tuple[live.Button, ...] = ()
    pressed: tuple[live.Button, ...] = ()
    has_scores: bool = False
    revision: int = 0  # changes whenever the run's details may have


def state_of(folder: RunFolder, progress: Progress) -> State:
    if folder.name in live.RUNNING:
        return "training"
    return progress.ending or ("training" if is_training(folder) else "crashed")


def status_of(folder: RunFolder, progress: Progress) -> Status:
    state = state_of(folder, progress)
    running = live.RUNNING.get(folder.name)
    elsewhere = "Training in another process" if state == "training" else None

    checkpoints = own_files(folder, folder.checkpoints())
    states = own_files(folder, folder.states())
    continues_from = folder.step_reached()
    best = best_checkpoint(folder, progress.scores)
    adapters = [file.name for file in published_adapters(folder, progress.published)]
    settings_time = folder.settings_file.stat().st_mtime_ns
    scored = scoring_times(folder)
    stamp = state, best, list(checkpoints), list(states), adapters, progress.summary, settings_time, scored

    return Status(
        run=folder.name,
        state=state,
        step=progress.step,
        steps=int(folder.settings()["steps"]),
        error=progress.error if state == "failed" else None,
        activity=running.activity if running else elsewhere,
        step_seconds=progress.step_seconds,
        seconds_left=running.seconds_left if running else None,
        saved=max(checkpoints, default=None),
        best=best,
        beats_model_alone=beats_model_alone(progress.scores, best),
        continues_from=continues_from,
        has_resume_state=continues_from in states,
        newest_file=f"loras/{adapters[-1]}" if adapters else None,
        offer=_open_offer(progress) if state != "finished" else None,
        offered=running.offered if running else (),
        pressed=tuple(running.pressed) if running else (),
        has_scores=bool(scored),
        revision=zlib.crc32(ascii(stamp).encode()),
    )


def _open_offer(progress: Progress) -> dict[str, Any] | None:
    """An offer lapses when its checkpoint is deleted."""
    offer = progress.restarted
    other = find_run(offer["run"]) if offer else None
    return offer if offer and other and offer["step"] in other.checkpoints() else None
