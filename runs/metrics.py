"""A run's record, as JSON lines in the order of their steps."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

from ..storage import despite_deletion
from .folder import FORMAT_VERSION, RunFolder

# Each has `step`, and one of the groups of keys that docs/runs.md lists. A loss that was not finite is None.
type Record = dict[str, Any]


def read(path: Path, offset: int = 0) -> Iterator[tuple[Record, int]]:
    """Each record from this byte on, and the byte at which it ends. A line that a kill has torn ends the file."""
    with suppress(FileNotFoundError, ValueError), path.open("rb") as file:
        file.seek(offset)
        for line in file:
            if line.endswith(b"\n"):
                offset += len(line)
                yield json.loads(line), offset


def as_lines(records: Iterable[Record]) -> bytes:
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def read_records(folder: RunFolder) -> list[Record]:
    return [record for record, _ in read(folder.metrics)]


def best_checkpoint(folder: RunFolder, records: Iterable[Record]) -> int | None:
    """The step of the checkpoint with the lowest validation loss."""
    checkpoints = folder.checkpoints()
    scores = [
        (record["validation"], record["step"])
        for record in records
        if record.get("validation") is not None and record["step"] in checkpoints
    ]
    return min(scores)[1] if scores else None


def beats_model_alone(records: Sequence[Record], step: int | None) -> bool | None:
    """Whether the validation loss at this step is below that of the model with no adapter. None if that is unknown."""
    scores = {record["step"]: record["validation"] for record in records if "validation" in record}
    baselines = [scores.get(0), *(record["baseline"] for record in records if "baseline" in record)]
    if scores.get(step) is None or baselines[-1] is None:
        return None
    return scores[step] < baselines[-1]


class Metrics:
    def __init__(self, path: Path, step: int) -> None:
        """Opens the file to go on from this step. What came after it was lost, and will happen again."""
        self._path = path
        self.records: list[Record] = []
        self.latest: Record = {}  # the latest value under each key
        kept_bytes = 0
        for record, end in read(path):
            if record["step"] <= step:
                self.records.append(record)
                self.latest |= record
                kept_bytes = end
        self._file = despite_deletion(self._open)
        if self._file.tell() >= kept_bytes:
            self._file.truncate(kept_bytes)
        else:  # it was deleted just now
            self._rewrite()
        if not self.records:
            self.add(0, version=FORMAT_VERSION)
        self.step = step  # of the latest record, or at which the file was opened

    def add(self, step: int, **values: object) -> None:
        record = {"step": step, **values}
        self.records.append(record)
        self.latest |= record
        self.step = step
        self._file.write(as_lines([record]))

    def mend(self) -> bool:
        """Writes the file again if it has been deleted. Returns whether it had."""
        if self._path.exists():
            return False
        self._rewrite()
        return True

    def _rewrite(self) -> None:
        self._file.close()
        self._file = despite_deletion(self._open)
        self._file.truncate(0)
        self._file.write(as_lines(self.records))

    def _open(self) -> BinaryIO:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        return self._path.open("ab", buffering=0)

    def at(self, step: int, key: str) -> object:
        """The latest value under this key at this step, which has to be the current one. None if there is none."""
        for record in reversed(self.records):
            if record["step"] < step:
                break
            if key in record:
                return record[key]
        return None

    def losses(self, last_step: int) -> list[float]:
        """Of the steps that were not skipped."""
        records = (record for record in self.records if record["step"] <= last_step)
        return [record["loss"] for record in records if record.get("loss") is not None]

    def close(self) -> None:
        self._file.close()
