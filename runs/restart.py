"""Says why a change starts a new run, and finds the checkpoint that it could go on from instead."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypedDict

from ..adapters.lora import LoRA
from .branch import Fork
from .folder import RunFolder
from .job import Job
from .search.inputs import check_trials_can_start
from .search.outcome import keeps_search, outcome_at

_FALSE_START = 0.1  # a run that has got no further than this share of the furthest
# Keys of an identity. A choice of layers may take only a part of a fused one.
_MAY_RESHAPE = {"rank", "text.rank"}
_MAY_RESHAPE |= {f"adapter.{name}" for name in ("ranks", "conv_rank", "factor", "full_matrix", "block_size")}
_MAY_RESHAPE |= {f"adapter.{name}" for name in ("layers", "include", "exclude", "conv_1x1_as_linear", "split_qkv")}
_MAY_RESHAPE |= {f"adapter.{name}" for name in ("lycoris_init", "decompose_both", "tucker")}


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
    if not steps or not _can_branch_from(earlier, job) or not _can_search_from(earlier, steps[-1], job):
        return Restart(note, None)
    note += f" To go on from its step {steps[-1]:,} instead, set `branch_from` to {Fork(earlier.name, steps[-1])}."
    return Restart(note, Offer(run=earlier.name, step=steps[-1], changes=changes))


def _can_branch_from(earlier: RunFolder, job: Job) -> bool:
    """Not with another kind of model or adapter, and only a LoRA can change its shape."""
    stored = earlier.settings()
    changed = set(job.recognition.changed_keys(stored))
    is_same_family = stored.get("model") in (None, job.trainer.model.context.denoiser.name)
    if not is_same_family or changed & {"algorithm", "adapter.continue_from"}:
        return False
    is_lora = all(type(adapter) is LoRA for adapter in job.trainer.model.network.adapters.values())
    return is_lora or changed.isdisjoint(_MAY_RESHAPE)


def _can_search_from(earlier: RunFolder, step: int, job: Job) -> bool:
    """A branch needs no trials if it takes over its parent's search."""
    if keeps_search(job.recognition.changed_keys(earlier.settings())) and outcome_at(earlier, step):
        return True
    try:
        check_trials_can_start(job.trainer.own_settings, step)
    except ValueError:
        return False
    return True
