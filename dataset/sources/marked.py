"""Reads the marks beside a dataset's files, and gives the items that they ask for."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from .. import limits, marks
from ..captions.lines import normalise
from ..items import Dataset, Item, Skip
from ..marks import NO_MARKS, Marks
from .ledger import Ledger
from .text import parse_json, read_text

REMOVED = "it was removed in the gallery, where it can be restored"


def marks_file(source: Path) -> Path:
    return source.with_name(source.name + marks.SUFFIX)


def read_marks(path: Path) -> Marks:
    return Marks.from_document(parse_json(read_text(path, limits.SETTINGS_BYTES).content, str(path)), str(path))


def with_stored_marks(items: Iterable[Item], ledger: Ledger) -> list[Item]:
    """Each item with the marks in its file. They have no effect until `apply_marks`."""
    marked = {
        listing.display_name(name.removesuffix(marks.SUFFIX)): listing.folder / name
        for listing in ledger.listings.values()
        for name in listing.files
        if name.endswith(marks.SUFFIX)
    }

    def with_marks(item: Item) -> Item:
        companions = (*item.companions, (item.name + marks.SUFFIX, "marks file"))
        return replace(item, marks=read_marks(marked[item.name]), companions=companions)

    return [with_marks(item) if item.name in marked else item for item in items]


def apply_marks(dataset: Dataset) -> Dataset:
    """Without the removed items, with the held-out ones as validation, and with an item for each extra crop."""
    kept = [item for item in dataset.items if not item.marks.removed]
    removed = [item for item in dataset.items if item.marks.removed]
    items = tuple(result for item in kept for result in (with_role(item), *extra_crops(item)))
    return replace(dataset, items=items, skipped=(*dataset.skipped, *_skips(removed)))


def with_role(item: Item) -> Item:
    if not (item.marks.held_out and item.options.role == "train"):
        return item
    return replace(item, options=item.options.held_out(), rules=replace(item.rules, split_off=True))


def extra_crops(item: Item) -> Iterator[Item]:
    """They have the picture's name, so that they stay on its side of a validation split."""
    for extra in item.marks.extra_crops:
        caption = normalise(extra.caption)
        marks = replace(NO_MARKS, crop=extra.box, trim=item.marks.trim)
        yield replace(with_role(item), captions=(caption,) if caption else item.captions, marks=marks, is_extra=True)


def _skips(removed: Sequence[Item]) -> Iterator[Skip]:
    for item in removed:
        yield Skip(item.name, REMOVED, expected=True)
        for name, _ in item.companions:
            yield Skip(name, f"it goes with {item.name}, which was removed", expected=True)
