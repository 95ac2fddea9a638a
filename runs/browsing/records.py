"""Reads metrics in parts, and thins them, since a long run's are megabytes."""

import io
import json
import math
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import batched, groupby
from pathlib import Path
from statistics import fmean
from typing import Self

from .. import metrics
from ..metrics import Record

_CURVE_POINTS = 500  # about as many as a chart is wide
_CHECKED_BYTES = 256
_FIRST_CHUNK = 2048


@dataclass(frozen=True)
class Cursor:
    """How far a metrics file has been read. Its checksum shows whether the file has since been cut back."""

    offset: int = 0
    checksum: int = 0  # of the bytes just before the offset

    @classmethod
    def at(cls, path: Path, offset: int) -> Self:
        start = max(0, offset - _CHECKED_BYTES)
        with suppress(FileNotFoundError), path.open("rb") as file:
            file.seek(start)
            return cls(offset, zlib.crc32(file.read(offset - start)))
        return cls(offset)

    @classmethod
    def parse(cls, text: str) -> Self:
        """Any other text than a cursor's stands for the start."""
        offset, _, checksum = text.partition(":")
        is_cursor = offset.isdecimal() and checksum.isdecimal() and len(text) < 24
        return cls(int(offset), int(checksum)) if is_cursor else cls()

    def __str__(self) -> str:
        return f"{self.offset}:{self.checksum}"

    def is_within(self, path: Path) -> bool:
        """Whether it is past the start, and what was read up to it is still there."""
        return self.offset > 0 and self.checksum != 0 and self == self.at(path, self.offset)


def read_from(path: Path, offset: int) -> tuple[list[Record], Cursor]:
    records = []
    for record, end in metrics.read(path, offset):
        records.append(record)
        offset = end
    return records, Cursor.at(path, offset)


def last_records(path: Path) -> list[Record]:
    """From the last trained step on, or all of them if there is none. The rest of the file is not read."""
    with suppress(FileNotFoundError), path.open("rb") as file:
        size = file.seek(0, io.SEEK_END)
        length = _FIRST_CHUNK
        while True:
            start = file.seek(max(0, size - length))
            lines = file.read().split(b"\n")[:-1]  # the last is empty, or still being written
            records = []
            for record in _parsed(reversed(lines[1:] if start else lines)):
                records.append(record)
                if "loss" in record:
                    return records[::-1]
            if not start:
                return records[::-1]
            length *= 8
    return []


def thinned(records: Sequence[Record], last_step: int) -> list[Record]:
    """With the losses averaged so that a run of this length has a few hundred. All other records stay."""
    stride = math.ceil(last_step / _CURVE_POINTS)
    if stride <= 1:
        return list(records)
    result: list[Record] = []
    for are_steps, group in groupby(records, key=lambda record: "loss" in record):
        stretch = list(group)
        result += map(_averaged, batched(stretch, stride)) if are_steps else stretch
    return result


def _averaged(steps: Sequence[Record]) -> Record:
    losses = [record["loss"] for record in steps if record["loss"] is not None]
    return {"step": steps[-1]["step"], "loss": float(f"{fmean(losses):.5g}") if losses else None}


def _parsed(lines: Iterator[bytes]) -> Iterator[Record]:
    for line in lines:
        with suppress(ValueError):  # a line that a kill has torn
            yield json.loads(line)
