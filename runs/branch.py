"""Where a branch starts: a checkpoint of another run, whose history it takes over."""

import os
import re
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from ..storage import file_metadata, write_whole
from .folder import RunFolder, StoredParent
from .metrics import Record, as_lines, read_records
from .root import stored_runs

# The records that a branch takes over. The others tell of the parent's own launches and files.
_HISTORY = {
    "version",
    "loss",
    "validation",
    "previews",
    "summary",
    "branched_from",
    "search_start",
    "trial",
    "rate_factor",
}


@dataclass(frozen=True)
class Fork:
    run: str
    step: int

    @classmethod
    def parse(cls, text: str) -> Self | None:
        """From Train LoRA's `branch_from`. None if that is empty."""
        if not text.strip():
            return None
        match = re.fullmatch(r"([^:]+?)\s*:\s*(\d[\d,]*)", text.strip())
        if match is None:
            raise ValueError(f"`branch_from` is {text!r}. Choose a checkpoint, or type a run and a step: my_lora:1200.")
        return cls(match[1], int(match[2].replace(",", "")))

    def __str__(self) -> str:
        return f"{self.run}:{self.step}"

    def folder(self) -> RunFolder:
        """Raises ValueError unless the run has that checkpoint."""
        folder = stored_runs().get(self.run)
        if folder is None:
            raise ValueError(
                f"`branch_from` names the run {self.run!r}, which does not exist. Choose one from its list."
            )
        steps = folder.checkpoints()
        if self.step not in steps:
            kept = ", ".join(map(str, steps)) or "none"
            raise ValueError(f"`branch_from` names step {self.step} of {self.run}, whose checkpoints are: {kept}.")
        return folder

    def weights(self) -> str | None:
        """A hash of the checkpoint's tensors. None if it is gone."""
        with suppress(ValueError, KeyError, FileNotFoundError):
            return file_metadata(self.folder().checkpoints()[self.step])["sshs_model_hash"]
        return None

    def was_replaced(self, stored: StoredParent) -> bool:
        """Whether the parent of a stored branch has given way to another run of the same name."""
        return self.weights() not in (None, stored["weights"])


def copy_history(fork: Fork, parent: RunFolder, branch: RunFolder) -> None:
    """The parent's curves and previews up to the fork, so that the branch stays whole when its parent is deleted."""
    records = [record for record in read_records(parent) if _is_history(record, fork.step)]
    previews = {preview["file"] for record in records for preview in record.get("previews", ())}
    for path in parent.previews.glob("*"):
        if path.name in previews:
            with suppress(FileNotFoundError):
                _share(path, branch)
    records.append({"step": fork.step, "branched_from": fork.run})
    write_whole(branch.metrics, as_lines(records))


def _is_history(record: Record, step: int) -> bool:
    if record["step"] == step and "validation" in record:  # the branch scores that step on its own data
        return False
    return record["step"] <= step and not _HISTORY.isdisjoint(record)


def _share(preview: Path, branch: RunFolder) -> None:
    """As a hard link where the disk has them. A preview is only ever replaced, never changed."""
    branch.previews.mkdir(exist_ok=True)
    copy = branch.previews / preview.name
    copy.unlink(missing_ok=True)
    try:
        os.link(preview, copy)
    except OSError:
        shutil.copyfile(preview, copy)
