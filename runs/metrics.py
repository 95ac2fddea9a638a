"""A run's record, as JSON lines in the order of their steps."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from .folder import FORMAT_VERSION, RunFolder

type Record = dict[str, Any]


def read(path: Path, offset: int = 0) -> Iterator[tuple[Record, int]]:
    """Each record from this byte on, and where it ends. A line that a kill has torn ends the file."""
    with suppress(FileNotFoundError, ValueError), path.open("rb") as file:
        file.seek(offset)
        for line in file:
            if line.endswith(b"\n"):
                yield json.loads(line), (offset := offset + len(line))


def best_checkpoint(folder: RunFolder, records: list[Record]) -> int | None:
    """The step of the checkpoint with the lowest validation loss."""
    kept = folder.checkpoints()
    scores = [(r["validation"], r["step"]) for r in records if r.get("validation") is not None and r["step"] in kept]
    return min(scores, default=(0, None))[1]


class Metrics:
    def __init__(self, path: Path, step: int) -> None:
        """Goes on from this step. What came after it was lost, and will happen again."""
        kept = [(record, end) for record, end in read(path) if record["step"] <= step]
        self.records = [record for record, _ in kept]
        self._file = path.open("ab", buffering=0)
        self._file.truncate(kept[-1][1] if kept else 0)
        if not kept:
            self.add(0, version=FORMAT_VERSION)

    def add(self, step: int, **values: Any) -> None:
        self.records.append(record := {"step": step, **values})
        self._file.write(json.dumps(record).encode() + b"\n")

    def at(self, step: int, key: str) -> Any:
        """The latest value under this key at this step, if any."""
        for record in reversed(self.records):
            if record["step"] < step:
                break
            if key in record:
                return record[key]
        return None

    def losses(self) -> list[float]:
        return [record["loss"] for record in self.records if record.get("loss") is not None]

    def close(self) -> None:
        self._file.close()
