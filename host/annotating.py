"""Work on a dataset's captions and masks, in ComfyUI's folders."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import comfy.model_management as management

from ..dataset.annotating.records import Records
from ..dataset.annotating.task import Task
from ..dataset.annotating.work import Work, alone_with
from ..dataset.items import Dataset, Item
from ..dataset.sources.roots import Roots
from . import folders

_writes = 0


def writes() -> int:
    """For a node's fingerprint. It rises whenever files have been worked on.

    Undo gives Load Dataset the fingerprint that it had before, and ComfyUI would answer with what was undone.
    """
    return _writes


def find_due(dataset: Dataset, tasks: Sequence[Task]) -> dict[Item, list[Task]]:
    """What is left to do. It changes nothing in the dataset."""
    return _work(dataset, tasks, label="").due


@contextmanager
def working(dataset: Dataset, tasks: Sequence[Task], label: str) -> Iterator[Work]:
    """All that is written is one step of the dataset's history, under this label."""
    global _writes
    records = Records(folders.annotations())
    with alone_with(dataset, records, management.throw_exception_if_processing_interrupted) as current:
        work = _work(current, tasks, label)
        if any(item.places for item in work.due):
            _writes += 1
        yield work


def _work(dataset: Dataset, tasks: Sequence[Task], label: str) -> Work:
    return Work(dataset, tasks, Roots(folders.dataset_roots()), Records(folders.annotations()), label)
