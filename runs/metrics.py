"""A run's record, as JSON lines in the order of their steps."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from .folder import FORMAT_VERSION, RunFolder

# Each has `step`, and one of these groups of keys: version; loss and seconds; steps and summary; validation;
# previews and preview_key; note; finished. A loss or a validation loss that was not finite is None.
type Record = dict[str, Any]


def read(path: Path, offset: int = 0) -> Iterator[tuple[Record, int]]:
    """Each record from this byte on, and the byte at which it ends. A line that a kill has torn ends the file."""
    with suppress(FileNotFoundError, ValueError), path.open("rb") as file:
        file.seek(offset)
        for line in file:
            if line.endswith(b"\n"):
                offset += len(line)
                yield json.loads(line), offset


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
        self.records: list[Record] = []
        kept_bytes = 0
        for record, end in read(path):
            if record["step"] <= step:
                self.records.append(record)
                kept_bytes = end
        self._file = path.open("ab", buffering=0)
        self._file.truncate(kept_bytes)
        if not self.records:
            self.add(0, version=FORMAT_VERSION)

    def add(self, step: int, **values: object) -> None:
        record = {"step": step, **values}
        self.records.append(record)
        self._file.write(json.dumps(record).encode() + b"\n")

    def at(self, step: int, key: str) -> object:
        """The latest value under this key at this step, which has to be the current one. None if there is none."""
        for record in reversed(self.records):
            if record["step"] < step:
                break
            if key in record:
                return record[key]
        return None

    def losses(self) -> list[float]:
        """Of the steps that were not skipped."""
        return [record["loss"] for record in self.records if record.get("loss") is not None]

    def close(self) -> None:
        self._file.close()
