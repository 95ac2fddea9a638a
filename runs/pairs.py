"""The two runs that one Train LoRA makes for Wan 2.2's experts: their names, and how each finds the other."""

from typing import Literal

from ..training.settings import TrainSettings
from .branch import Fork
from .folder import RunFolder, file_name
from .identity import differences
from .store import RunStore

type ExpertName = Literal["high noise", "low noise"]

_SUFFIXES: dict[ExpertName, str] = {"high noise": "_high_noise", "low noise": "_low_noise"}
_LONGEST_STEM = 80  # bytes, which leaves room for a suffix in a file name
_OWN_TO_AN_EXPERT = dict.fromkeys(["model", "loss.expert", "parent"])  # the keys in which their identities differ


def expert_run_name(name: str, expert: ExpertName) -> str:
    stem = file_name(name).encode()[:_LONGEST_STEM].decode(errors="ignore")
    return stem + _SUFFIXES[expert]


def expert_of(folder: RunFolder) -> ExpertName | None:
    """None unless it is one of a pair."""
    settings = folder.settings()
    for expert, suffix in _SUFFIXES.items():
        if settings["identity"].get("loss.expert") == expert and settings["name"].endswith(suffix):
            return expert
    return None


def latest_expert_run(name: str) -> RunFolder | None:
    """Of either expert, the run under Train LoRA's `name` that was opened last."""
    store = RunStore()
    runs = [run for expert in _SUFFIXES for run in store.under(expert_run_name(name, expert))]
    return max(runs, key=lambda run: run.settings_file.stat().st_mtime_ns, default=None)


def partners(folder: RunFolder) -> list[RunFolder]:
    """The other expert's runs with the same name, data and settings, the most recently opened first."""
    expert = expert_of(folder)
    if expert is None:
        return []
    other: ExpertName = "low noise" if expert == "high noise" else "high noise"
    settings = folder.settings()
    name = settings["name"].removesuffix(_SUFFIXES[expert]) + _SUFFIXES[other]
    shared = settings["identity"] | _OWN_TO_AN_EXPERT
    return [
        run
        for run in RunStore().under(name)
        if expert_of(run) == other and not differences(run.settings()["identity"] | _OWN_TO_AN_EXPERT, shared)
    ]


def run_of_expert(folder: RunFolder, expert: str) -> RunFolder | None:
    """This run or its partner. None if that has not started."""
    return folder if expert_of(folder) == expert else next(iter(partners(folder)), None)


def expert_forks(settings: TrainSettings) -> tuple[str, str]:
    """Each expert's own `branch_from`: its latest checkpoint up to the step that was chosen of either."""
    fork = Fork.parse(settings.branch_from)
    if fork is None:
        return "", ""
    high, low = (_fork_of_expert(fork, expert, settings.name) for expert in _SUFFIXES)
    return high, low


def _fork_of_expert(fork: Fork, expert: ExpertName, name: str) -> str:
    """Empty if that expert had no checkpoint by then."""
    try:
        chosen = fork.folder()
    except ValueError:
        return _fork_as_started(fork, expert, name)
    if expert_of(chosen) is None:
        raise ValueError(
            f"`branch_from` names {fork.run}, which is not one of two experts. Choose another, or clear it."
        )
    parent = run_of_expert(chosen, expert)
    steps = [step for step in parent.checkpoints() if step <= fork.step] if parent else []
    return str(Fork(parent.name, steps[-1])) if parent and steps else ""


def _fork_as_started(fork: Fork, expert: ExpertName, name: str) -> str:
    """For a branch whose parent has been deleted since. With no such branch, opening the run says what is missing."""
    store = RunStore()
    for run in (run for own in _SUFFIXES for run in store.under(expert_run_name(name, own))):
        if run.settings()["identity"].get("parent") == str(fork):
            own_run = run_of_expert(run, expert)
            return str(own_run.settings()["identity"].get("parent") or "") if own_run else ""
    return str(fork)
