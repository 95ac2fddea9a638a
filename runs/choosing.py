"""Picks a run and its checkpoints by the user's words, and applies them.

What the user types is only ever compared with the names that exist. It never becomes a path.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from ..adapters.export import AdapterFile
from ..dataset.items import first_names
from ..host import folders
from ..host.lora.loader import apply
from ..host.protocols import CLIP, ModelPatcher
from ..storage import file_metadata
from .folder import RunFolder, name_with_step
from .metrics import best_checkpoint, read_records
from .root import stored_runs
from .store import RunStore

type _Choice = int | Literal["all", "best", "latest"]

MODEL_ALONE = 0  # as a step

_KEYWORDS: dict[str, _Choice] = {"all": "all", "best": "best", "latest": "latest"}
_SUFFIX = ".safetensors"
_WITH_STEP = re.compile(r"(?P<run>.+?)(?:_step(?P<step>\d+)(?:_\d+)?|_(?P<padded>\d{6,})|:(?P<plain>\d+))")
_ALONE = re.compile(r"model alone|no adapter", re.IGNORECASE)
_DECORATION = re.compile(r"\bsteps?\s*(?=\d)|\(best\)", re.IGNORECASE)  # as in a grid's "Step 225 (best)"
_MOST_LISTED = 30


class NamedRun(NamedTuple):
    folder: RunFolder
    step: int | None  # if it was named by one of its files


def find_run(text: str) -> NamedRun:
    """From a run's name, or the name of a checkpoint or finished file, with or without its folders."""
    runs = stored_runs()
    typed = text.strip()
    if typed in runs:
        return NamedRun(runs[typed], None)
    for name, step in _meanings(typed):
        if name in runs:
            return NamedRun(runs[name], step)

    if not runs:
        raise ValueError(f"`run` is {typed!r}, but there is no run yet. Train LoRA makes one.")
    alike_first = sorted(runs, key=lambda name: (typed[:3].casefold() not in name.casefold(), name))
    raise ValueError(f"There is no run named {typed!r}. Choose `run` from its list. It has: {_listing(alike_first)}.")


def choice_for(named: NamedRun, choice: str) -> str:
    """A file's name in `run` has a step, which takes the place of the default, `latest`."""
    return str(named.step) if named.step and choice.strip().lower() in ("", "latest") else choice


def choose_steps(folder: RunFolder, choice: str) -> list[int]:
    """In order, from words such as `best, 500, latest` or `all`. `model alone` is `MODEL_ALONE`."""
    kept = folder.checkpoints()
    if not kept:
        raise ValueError(f"{folder.name} has no checkpoint yet.")
    return sorted({step for one in _choices(choice, [folder], kept) for step in _steps_of(folder, one)})


def choose_checkpoints(folder: RunFolder, choice: str) -> dict[int, Path]:
    """By step, from words such as `best, 500, latest` or `all`."""
    steps = choose_steps(folder, choice)
    kept = folder.checkpoints()
    if MODEL_ALONE in steps:
        raise ValueError(f"The model alone is no checkpoint of {folder.name}. It has {_listing(kept)}.")
    return {step: kept[step] for step in steps}


def choose_pairs(high: RunFolder, low: RunFolder | None, choice: str) -> list[tuple[int, int]]:
    """A step for each expert, where 0 is no adapter.

    `best` and `latest` are each expert's own. At a step that one lacks, it has its latest before that.
    """
    if low is None or not low.checkpoints():
        return [(step, 0) for step in choose_checkpoints(high, choice)]
    kept = sorted(high.checkpoints().keys() | low.checkpoints().keys())

    def as_far_as(step: int, folder: RunFolder) -> int:
        return max((own for own in folder.checkpoints() if own <= step), default=0)

    pairs = set()
    for one in _choices(choice, [high, low], kept):
        if one == "all" or isinstance(one, int):
            steps = [one] if isinstance(one, int) else kept
            pairs |= {(as_far_as(step, high), as_far_as(step, low)) for step in steps}
        else:
            pairs.add((max(choose_checkpoints(high, one)), max(choose_checkpoints(low, one))))
    return sorted(pairs)


def checkpoint_label(folder: RunFolder, step: int) -> str:
    """Fit for a file's name. Labels sort by step, and `choose_steps` reads them."""
    return f"{folder.name}_model_alone" if step == MODEL_ALONE else name_with_step(folder.name, step)


def newer_run_note(folder: RunFolder) -> str:
    """A changed run gets a numbered name, so `sweep` may not be the run that the user has just trained."""
    name = folder.settings()["name"]
    try:
        latest = next(iter(RunStore().under(name)), folder)
    except ValueError:  # another run's settings are damaged, which need not stop this one
        return ""
    return "" if latest.name == folder.name else f"A newer run under the name {name} is {latest.name}."


def apply_checkpoint(
    model: ModelPatcher, clip: CLIP | None, folder: RunFolder, file: Path, strength: float
) -> tuple[ModelPatcher, CLIP | None]:
    embedding_file = folder.embedding(file)
    embedding = AdapterFile.read(embedding_file) if embedding_file.exists() else None
    return apply(model, clip, AdapterFile.read(file).tensors, embedding, strength)


def words(text: str) -> list[str]:
    return re.findall(r"[^\s,;]+", text)


# The names of files.


def _meanings(text: str) -> Iterator[tuple[str, int | None]]:
    """The run and the step that a file's or folder's name may stand for, the likeliest first."""
    *parents, last = re.split(r"[/\\]+", text.strip("\"'").rstrip("/\\"))
    if ".." in parents:
        return
    stem = last.removesuffix(_SUFFIX)
    match = _WITH_STEP.fullmatch(stem)
    step = int(match["step"] or match["padded"] or match["plain"]) if match else None

    if "graft" in parents[:-1]:  # a folder that was renamed keeps its files' names
        yield parents[parents.index("graft") + 1], step
    if last.endswith(_SUFFIX):
        yield from _recorded_in_finished_file(last)
    yield stem, None
    if match:
        yield match["run"], step


def _recorded_in_finished_file(name: str) -> Iterator[tuple[str, int]]:
    """A finished file without a step in its name has it in its metadata. Release 0.1.0 numbered such names."""
    for path in (folders.output() / "loras").glob(f"*{_SUFFIX}"):
        if path.name == name:
            metadata = file_metadata(path)
            if "graft_version" in metadata and metadata.get("ss_steps", "").isdecimal():
                yield metadata.get("ss_output_name", path.stem), int(metadata["ss_steps"])


def _file_choice(text: str, runs: Sequence[RunFolder]) -> _Choice | None:
    """None unless the text is a file's name."""
    for step, path in (item for run in runs for item in run.checkpoints().items()):
        if text in (path.name, path.stem):
            return step
    if not text.endswith(_SUFFIX) and not _WITH_STEP.fullmatch(text):
        return None
    for name, own_step in _meanings(text):
        if any(run.name == name for run in runs):
            return own_step or "latest"
    raise ValueError(f"{text!r} is no file of the run {runs[0].name}. Choose the run that it belongs to in `run`.")


# Lists of steps.


def _choices(text: str, runs: Sequence[RunFolder], kept: Collection[int]) -> list[_Choice]:
    """Every step among them is one of `kept`, or the model alone."""
    names = "|".join(re.escape(run.name) for run in runs)  # which may hold commas
    items = re.findall(rf"(?:{names}|(?<=\d),(?=\d+(?:[\s,;]|$))|[^,;\n])+", text)
    choices = [choice for item in items for choice in _item_choices(item.strip().strip("\"'"), runs, kept)]
    for choice in choices:
        if isinstance(choice, int) and choice != MODEL_ALONE and choice not in kept:
            raise _no_such_checkpoint(runs[0], str(choice), kept)
    return choices or ["latest"]


def _item_choices(item: str, runs: Sequence[RunFolder], kept: Collection[int]) -> Iterator[_Choice]:
    if item in (checkpoint_label(run, MODEL_ALONE) for run in runs) or _ALONE.fullmatch(item):
        yield MODEL_ALONE
        return
    from_file = _file_choice(item, runs)
    if from_file is not None:
        yield from_file
        return
    for word in _DECORATION.sub(" ", item).lower().split():
        if word in _KEYWORDS:
            yield _KEYWORDS[word]
        elif word.isdecimal():
            yield int(word)
        else:
            yield from _numbers_with_commas(word, runs[0], kept)


def _numbers_with_commas(word: str, folder: RunFolder, kept: Collection[int]) -> list[int]:
    """`1,000` is one step and `500,750` two, going by the checkpoints that exist."""
    groups = word.split(",")
    readings = list(_readings(groups, kept)) if all(group.isdecimal() for group in groups) else []
    if not readings:
        raise _no_such_checkpoint(folder, word, kept)
    if len(readings) > 1:
        first, second = (" and ".join(map(str, reading)) for reading in readings[:2])
        raise ValueError(
            f"{word!r} can mean {first}, or {second}, since {folder.name} has all of these checkpoints. Write steps "
            "without a thousands separator, and with a space after each comma."
        )
    return readings[0]


def _readings(groups: Sequence[str], kept: Collection[int]) -> Iterator[list[int]]:
    """Each way in which the commas between these groups of digits separate either steps or thousands."""
    if not groups:
        yield []
    for count in range(1, len(groups) + 1):
        number = ",".join(groups[:count])
        if count > 1 and not re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+", number):
            return
        step = int(number.replace(",", ""))
        if step in kept:
            yield from ([step, *rest] for rest in _readings(groups[count:], kept))


def _steps_of(folder: RunFolder, choice: _Choice) -> Iterable[int]:
    match choice:
        case "all":
            return folder.checkpoints()
        case "latest":
            return [max(folder.checkpoints())]
        case "best":
            return [_required_best(folder)]
        case step:
            return [step]


def _required_best(folder: RunFolder) -> int:
    best = best_checkpoint(folder, read_records(folder))
    if best is None:
        raise ValueError(f"{folder.name} had no validation data, so no checkpoint is best. Use `latest` or a step.")
    return best


def _no_such_checkpoint(folder: RunFolder, word: str, kept: Collection[int]) -> ValueError:
    return ValueError(f"{folder.name} has no checkpoint {word!r}. It has {_listing(kept)}.")


def _listing(items: Collection[object]) -> str:
    return first_names([str(item) for item in items], _MOST_LISTED)
