"""A dataset before it is encoded: what Load Dataset gives."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from torch import Tensor

from .options import Options


@dataclass(frozen=True, slots=True, eq=False)
class Item:
    """A picture or a video, with all that belongs to it. Items are compared by identity."""

    name: str  # as messages show it, such as "cats/01.jpg"
    source: Path | Tensor  # a file, or pixels [height, width, channels] in 0..1
    caption: str  # empty if there is none
    options: Options
    mask: Path | None = None
    controls: tuple[Path, ...] = ()  # the input pictures of an edit model

    @property
    def folder_name(self) -> str:
        """Empty for pictures from other nodes, and for files directly in a dataset root."""
        return self.name.rpartition("/")[0]


@dataclass(frozen=True, slots=True)
class Skip:
    """A file that is left out of the dataset."""

    name: str
    reason: str  # a clause, such as "it is no picture or video"

    @property
    def message(self) -> str:
        return f"{self.name}: {self.reason}"


@dataclass(frozen=True, eq=False)
class Dataset:
    items: tuple[Item, ...] = ()
    skipped: tuple[Skip, ...] = ()
    notes: tuple[str, ...] = ()  # for the report, such as which keys of a TOML have no effect

    @staticmethod
    def join(parts: Sequence["Dataset"]) -> "Dataset":
        """All the parts' items in order. A skip or a note that several parts share is kept once."""
        items = [item for part in parts for item in part.items]
        skipped = [skip for part in parts for skip in part.skipped]
        notes = [note for part in parts for note in part.notes]
        return Dataset(tuple(items), tuple(dict.fromkeys(skipped)), tuple(dict.fromkeys(notes)))


def abridge(lines: Sequence[str], max_lines: int = 5) -> str:
    """The first lines of a list, and how many more there are."""
    shown = list(lines[:max_lines])
    if len(lines) > max_lines:
        shown.append(f"and {len(lines) - max_lines} more")
    return "\n".join(shown)


def nothing_usable(where: str, skipped: Sequence[Skip]) -> ValueError:
    """The error for a dataset that has no items left."""
    reasons = abridge([skip.message for skip in skipped])
    return ValueError(f"There is no usable picture or video in {where}.\n{reasons}".strip())


def from_images(batches: Sequence[Tensor], captions: Sequence[str], options: Options) -> Dataset:
    """A dataset of IMAGE values from other nodes, each [count, height, width, channels] in 0..1."""
    images = [image for batch in batches for image in batch]
    batch_sizes = [len(batch) for batch in batches]
    captions = spread(captions or [""], batch_sizes, "pictures", "captions")
    items = []
    for number, (image, caption) in enumerate(zip(images, captions, strict=True), 1):
        items.append(Item(f"Picture {number}", image, caption, options))
    return Dataset(tuple(items))


def spread[Value](values: Sequence[Value], batch_sizes: Sequence[int], members: str, what: str) -> list[Value]:
    """A value for each member of the batches, given one for all, one for each member, or one for each batch.

    `members` and `what` are plural nouns for the error message, such as "pictures" and "captions".
    """
    total = sum(batch_sizes)
    if len(values) == 1:
        return [values[0]] * total
    if len(values) == total:
        return list(values)
    if len(values) == len(batch_sizes):
        repeated = []
        for value, size in zip(values, batch_sizes, strict=True):
            repeated += [value] * size
        return repeated
    raise ValueError(f"There are {total} {members} but {len(values)} {what}. Give one each, or one for all.")
