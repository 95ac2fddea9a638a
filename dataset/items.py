"""A dataset before it is encoded: what Load Dataset gives."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from torch import Tensor

from .options import Options


@dataclass(frozen=True, slots=True, eq=False)
class Item:
    name: str
    source: Path | Tensor  # a file, or [height, width, channels] in 0..1
    caption: str  # empty if it has none
    options: Options
    mask: Path | None = None
    controls: tuple[Path, ...] = ()


@dataclass(frozen=True, slots=True)
class Skip:
    name: str
    reason: str


@dataclass(frozen=True, eq=False)
class Dataset:
    items: tuple[Item, ...] = ()
    skipped: tuple[Skip, ...] = ()
    notes: tuple[str, ...] = ()

    @staticmethod
    def join(parts: Sequence["Dataset"]) -> "Dataset":
        return Dataset(
            tuple(item for part in parts for item in part.items),
            tuple(dict.fromkeys(skip for part in parts for skip in part.skipped)),
            tuple(dict.fromkeys(note for part in parts for note in part.notes)),
        )


def list_some(lines: Sequence[str], most: int = 5) -> str:
    return "\n".join([*lines[:most], *([f"and {len(lines) - most} more"] if len(lines) > most else [])])


def nothing_usable(where: str, skipped: Sequence[Skip]) -> ValueError:
    reasons = list_some([f"{skip.name}: {skip.reason}" for skip in skipped])
    return ValueError(f"There is no usable picture or video in {where}.\n{reasons}".strip())


def from_images(batches: Sequence[Tensor], captions: Sequence[str], options: Options) -> Dataset:
    images = [image for batch in batches for image in batch]
    texts = spread(captions or [""], [len(batch) for batch in batches], "pictures", "captions")
    pairs = enumerate(zip(images, texts, strict=True), 1)
    return Dataset(tuple(Item(f"Picture {number}", image, text, options) for number, (image, text) in pairs))


def spread[Value](values: Sequence[Value], batch_sizes: Sequence[int], members: str, what: str) -> list[Value]:
    """A value for each member of the batches, from one for all, one for each batch, or one each."""
    if len(values) == 1:
        return [values[0]] * sum(batch_sizes)
    if len(values) == sum(batch_sizes):
        return list(values)
    if len(values) == len(batch_sizes):
        return [value for value, size in zip(values, batch_sizes, strict=True) for _ in range(size)]
    raise ValueError(f"There are {sum(batch_sizes)} {members} but {len(values)} {what}. Give one each, or one for all.")
