"""Finds what some tasks have left to do in a dataset, writes their answers, and says what came of it."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout
from torch import Tensor

from ..items import Dataset, Item, abridge, first_names
from ..media.audio import is_audio
from ..sources.load import reload
from ..sources.roots import Roots
from .editor import ItemEditor
from .records import Outcome, Records
from .task import Answer, Task

_NAMES_SHOWN = 5
_LOCK_SECONDS = 0.2  # between looks at the Cancel button
AUDIO = "it is an audio file, and has no picture to show"


def distinct_files(dataset: Dataset) -> list[Item]:
    """One item for each file. Extra crops and settings files can make several."""
    items: dict[Path | Tensor, Item] = {}
    for item in dataset.items:
        if not item.is_extra:
            items.setdefault(item.source, item)
    return list(items.values())


class Work:
    """`due` holds the tasks that each item is waiting for, in the dataset's order."""

    def __init__(self, dataset: Dataset, tasks: Sequence[Task], roots: Roots, records: Records, label: str) -> None:
        self._dataset = dataset
        self._tasks = tasks
        self._roots = roots
        self._records = records
        self._editor = ItemEditor(roots, label)
        self._counts: dict[Task, Counter[str]] = defaultdict(Counter)
        self._notes: dict[Task, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))  # with their names
        self._has_written = False
        self.due = {item: due for item in distinct_files(dataset) if (due := self._survey(item))}

    def write(self, task: Task, answers: Mapping[Item, Answer]) -> None:
        """It is on the disk when this returns."""
        earlier = {item: self._records.read(item).made_by(task.author) for item in answers}
        self._has_written = True
        for item, outcome in task.write(answers, earlier, self._editor).items():
            self._record(task, item, outcome)

    def pass_over(self, item: Item, reason: str) -> None:
        """For a file that cannot be decoded. It is tried again once it has changed."""
        for task in self.due[item]:
            self._record(task, item, Outcome(note=f"Left out, since {reason}"))

    def result(self) -> Dataset:
        return self._editor.edited(self._dataset) if self._has_written else self._dataset

    def report(self) -> str:
        lines = []
        for task in self._tasks:
            counts = Counter({"written": 0})
            counts.update(self._counts[task])
            lines.append(f"{task.title}: {', '.join(f'{count:,} {what}' for what, count in counts.items())}.")
            lines += [f"{note}: {first_names(names, _NAMES_SHOWN)}." for note, names in self._notes[task].items()]
        return "\n".join([*lines, abridge(self._editor.refused)]).strip()

    def _survey(self, item: Item) -> list[Task]:
        record = self._records.read(item)
        due = []
        for task in self._tasks:
            done = record.current(task.recipe)
            if task.is_due(item, record):
                obstacle = self._obstacle(item) or task.obstacle(item)
                if obstacle:
                    self._notes[task][f"Left out, since {obstacle}"].append(item.name)
                else:
                    due.append(task)
            elif done and done.note and not task.exists(item):
                self._notes[task][done.note].append(item.name)
            else:
                self._counts[task]["done before" if done else "already there"] += 1
        return due

    def _obstacle(self, item: Item) -> str:
        if is_audio(item.source):
            return AUDIO
        if isinstance(item.source, Path) and not self._roots.holds(item.source):
            return "it is outside the dataset folders"
        return ""

    def _record(self, task: Task, item: Item, outcome: Outcome) -> None:
        is_written = outcome.written is not None
        is_new_caption = is_written and task.source == "captions" and not outcome.is_addition
        self._records.add(item, task.author, task.recipe, outcome, forget_additions=is_new_caption)
        if is_written or not outcome.note:
            self._counts[task]["written" if is_written else "already there"] += 1
        if outcome.note:
            self._notes[task][outcome.note].append(item.name)


@contextmanager
def alone_with(dataset: Dataset, records: Records, check_cancel: Callable[[], object]) -> Iterator[Dataset]:
    """The dataset as it is once no other process is at work, such as another rank that runs the same workflow."""
    records.folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(records.folder / "lock", is_singleton=True)  # so two nodes of one workflow may both hold it
    acquired = None
    while acquired is None:
        check_cancel()
        with suppress(Timeout):
            acquired = lock.acquire(timeout=_LOCK_SECONDS)
    with acquired:
        yield reload(dataset)
