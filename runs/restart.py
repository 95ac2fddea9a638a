"""Says why a change starts a new run, and finds the checkpoint that it could go on from instead."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypedDict

from .branch import Fork
from .folder import RunFolder
from .job import Job

_FALSE_START = 0.1  # a run that has got no further than this share of the furthest


class Offer(TypedDict):
    """The `restarted` record of the metrics, from which the panel makes its button."""

    run: str
    step: int
    changes: list[str]


@dataclass(frozen=True)
class Restart:
    note: str
    offer: Offer | None


def explain_new_run(namesakes: Sequence[RunFolder], job: Job) -> Restart | None:
    """`namesakes` are the runs under the same name, the most recently opened first."""
    fork = job.recognition.fork
    if fork:  # it is only news if this checkpoint has a branch already
        namesakes = [run for run in namesakes if run.settings()["identity"].get("parent") == str(fork)]
    if not namesakes:
        return None
    furthest = max(run.step_reached() for run in namesakes)
    earlier = next(run for run in namesakes if run.step_reached() >= _FALSE_START * furthest)
    changes = job.recognition.differences(earlier.settings())
    note = f"This is a new run, because it differs from {earlier.name}: {'; '.join(changes)}."

    first_step = fork.step if fork else 0
    steps = [step for step in earlier.checkpoints() if first_step < step < job.trainer.settings.steps]
    if not steps or not _can_branch_from(earlier, job):
        return Restart(note, None)
    note += f" To go on from its step {steps[-1]:,} instead, set `branch_from` to {Fork(earlier.name, steps[-1])}."
    return Restart(note, Offer(run=earlier.name, step=steps[-1], changes=changes))


def _can_branch_from(earlier: RunFolder, job: Job) -> bool:
    """Not with another kind of model or adapter, and only a LoRA can change its shape."""
    stored = earlier.settings()
    changed = set(job.recognition.changed_keys(stored))
    if "algorithm" in changed or stored.get("model") not in (None, job.trainer.model.context.denoiser.name):
        return False
    reshaping = {"rank", "adapter.ranks", "adapter.factor", "adapter.full_matrix", "adapter.block_size", "text.rank"}
    return job.trainer.settings.algorithm == "LoRA" or changed.isdisjoint(reshaping)
