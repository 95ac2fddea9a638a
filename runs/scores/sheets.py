"""Scores as they are stored, in the run's `scores` folder. The names of the fields are stored: never rename one."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from pydantic import TypeAdapter

from ...sampling.scoring.measures import Match
from ...storage import digest, retrying, write_whole
from ..folder import RunFolder

type Kind = Literal["samples", "previews"]

KINDS: tuple[Kind, ...] = ("samples", "previews")


@dataclass(frozen=True)
class Picture:
    """`Preview` in web/views/types.ts."""

    file: str  # in the run's `scores` or `previews` folder
    prompt: str  # what stands under it


@dataclass(frozen=True)
class Sample:
    picture: Picture
    score: float | None = None  # from another node
    likeness: float | None = None
    nearness: float | None = None
    nearest: Picture | None = None  # a training picture


@dataclass(frozen=True)
class Row:
    step: int
    samples: list[Sample]
    variety: float | None = None


@dataclass(frozen=True)
class Sheet:
    kind: Kind
    rows: list[Row]  # by step
    key: str = ""  # of previews: those with another cannot be compared with these
    own_likeness: float | None = None
    lower_is_better: bool = False
    notes: list[str] = field(default_factory=list)
    version: Literal[1] = 1


_SHEET = TypeAdapter(Sheet)


def sheet_file(folder: RunFolder, kind: Kind) -> Path:
    return folder.scores / f"{kind}.json"


def read_sheet(folder: RunFolder, kind: Kind) -> Sheet | None:
    """None if it is missing or damaged, since scoring again replaces it."""
    try:
        return _SHEET.validate_json(retrying(sheet_file(folder, kind).read_bytes))
    except (OSError, ValueError):
        return None


def write_sheet(folder: RunFolder, sheet: Sheet) -> None:
    write_whole(sheet_file(folder, sheet.kind), _SHEET.dump_json(sheet), durable=False)


def store_picture(folder: RunFolder, role: Literal["sample", "training"], webp: bytes, caption: str) -> Picture:
    """It is named by its content, so it is stored once."""
    path = folder.scores / f"{role}_{digest(webp)[:16]}.webp"
    if not path.exists():
        write_whole(path, webp, durable=False)
    return Picture(path.name, caption)


def with_match(folder: RunFolder, sample: Sample, match: Match) -> Sample:
    """This stores the nearest training picture."""
    nearest = store_picture(folder, "training", match.nearest.webp, match.nearest.name)
    return replace(sample, likeness=match.likeness, nearness=match.nearness, nearest=nearest)
