"""A dataset before it is encoded: what Load Dataset gives."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Literal

from torch import Tensor

from .given import Song
from .marks import NO_MARKS, Marks
from .options import Options
from .places import Places
from .rules import OWN_RULES, Rules

type Use = Literal["sample", "caption", "lyrics file", "soundtrack", "mask", "control", "table", "marks file"]

NO_SONG = Song()


@dataclass(frozen=True, slots=True, eq=False)
class Item:
    """A picture, a video or an audio file, with all that belongs to it. Items are compared by identity."""

    name: str  # as messages show it, such as "cats/01.jpg"
    source: Path | Tensor  # a file, or pixels [height, width, channels] in 0..1
    captions: tuple[str, ...]  # to choose from. Most have one, and none is empty.
    options: Options
    mask: Path | None = None
    controls: tuple[Path, ...] = ()  # the input pictures of an edit model
    rules: Rules = OWN_RULES
    companions: tuple[tuple[str, Use], ...] = ()  # the names of its caption file, its mask and the like
    song: Song = NO_SONG  # of an audio file
    control_video: Path | None = None  # of a video
    soundtrack: Path | None = None  # an audio file that stands in for a video's own sound
    marks: Marks = NO_MARKS
    is_extra: bool = False  # whether it is an extra crop of another item, whose name it has
    places: Places | None = None  # None if it has no file

    @property
    def folder_name(self) -> str:
        """Empty for pictures from other nodes, and for files directly in a dataset root."""
        return self.name.rpartition("/")[0]


def pairing_stem(name: str) -> str:
    """What the names of a slider's training picture and its opposite have in common."""
    return PurePosixPath(name).stem.casefold()


@dataclass(frozen=True, slots=True)
class Skip:
    """A file that is not used."""

    name: str
    reason: str  # a clause, such as "it is no picture or video"
    expected: bool = False  # whether nobody means such a file to be trained on, as with another trainer's cache

    @property
    def message(self) -> str:
        return f"{self.name}: {self.reason}"


@dataclass(frozen=True)
class Request:
    """What Load Dataset was given."""

    typed: str
    options: Options
    roots: tuple[Path, ...]


@dataclass(frozen=True, eq=False)
class Dataset:
    items: tuple[Item, ...] = ()
    skipped: tuple[Skip, ...] = ()
    tables: tuple[str, ...] = ()  # the names of the tables and settings files that were read
    warnings: tuple[str, ...] = ()  # what the user should look at, such as a row whose file is missing
    notes: tuple[str, ...] = ()  # which reading was taken where there are two, and how to get the other
    origins: tuple[Request | Item, ...] = ()  # what it was made from, in order, so that `released/` can read it again

    @staticmethod
    def join(parts: Sequence["Dataset"]) -> "Dataset":
        """All the parts' items in order. A line that several parts share is kept once."""
        return Dataset(
            items=tuple(item for part in parts for item in part.items),
            skipped=tuple(dict.fromkeys(skip for part in parts for skip in part.skipped)),
            tables=tuple(dict.fromkeys(table for part in parts for table in part.tables)),
            warnings=tuple(dict.fromkeys(warning for part in parts for warning in part.warnings)),
            notes=tuple(dict.fromkeys(note for part in parts for note in part.notes)),
            origins=tuple(origin for part in parts for origin in part.origins),
        )


def abridge(lines: Sequence[str], max_lines: int = 5) -> str:
    """The first lines of a list, and how many more there are."""
    shown = list(lines[:max_lines])
    if len(lines) > max_lines:
        shown.append(f"and {len(lines) - max_lines} more")
    return "\n".join(shown)


def first_names(names: Sequence[str], shown: int) -> str:
    """The first names of a list on one line, and how many more there are."""
    line = ", ".join(names[:shown])
    return f"{line} and {len(names) - shown} more" if len(names) > shown else line


def nothing_usable(where: str, skipped: Sequence[Skip], warnings: Sequence[str] = ()) -> ValueError:
    """The error for a dataset that has no items left."""
    reasons = abridge([*warnings, *(skip.message for skip in sorted(skipped, key=lambda skip: skip.expected))])
    return ValueError(f"There is no usable picture, video or audio file in {where}.\n{reasons}".strip())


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
