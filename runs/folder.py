"""What a run's folder holds, and how its files are named."""

import itertools
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NotRequired, TypedDict

from filelock import FileLock

from ..storage import retrying

FORMAT_VERSION = 1
_LONGEST_NAME = 100  # bytes


class StoredParent(TypedDict):
    """The checkpoint that a branch started from."""

    run: str
    step: int
    changes: list[str]  # in words
    weights: str | None  # a hash, which tells it from that of a later run under the same name


class StoredSettings(TypedDict):
    """A run's settings.json. Release 0.1.0 stored only the keys that are required."""

    version: int
    name: str  # as the user typed it; the folder's may have a number added
    steps: int
    ranks: int  # that the run was started on
    identity: dict[str, object]
    epoch_samples: NotRequired[int]  # as it started, which gives `epochs` their steps
    reading: NotRequired[int]  # which way of reading datasets its identity was made with
    model: NotRequired[str]  # the family's name
    model_file: NotRequired[str]  # empty if its loader does not say
    triggers: NotRequired[list[str]]
    unused: NotRequired[list[str]]  # the keys in `identity` of the settings that do not act
    parent: NotRequired[StoredParent]


def file_name(name: str) -> str:
    """The user's text as one file name that Windows, macOS and Linux all accept."""
    name = name.strip().removesuffix(".safetensors")
    name = re.sub(r'[<>:"/\\|?*\x00-\x1f]', "_", name)
    name = name.encode(errors="replace")[:_LONGEST_NAME].decode(errors="ignore").strip(". ")
    if not name:
        raise ValueError("Type a name for the adapter in Train LoRA's `name`.")
    is_reserved = re.match(r"(con|prn|aux|nul|com\d|lpt\d) *(\.|$)", name, re.IGNORECASE)
    return f"_{name}" if is_reserved else name


def name_with_step(run: str, step: int) -> str:
    """For files and labels, which then sort by step."""
    return f"{run}_step{step:06}"


def numbered(name: str) -> Iterator[str]:
    """name, name_2, name_3 and so on."""
    yield name
    for number in itertools.count(2):
        yield f"{name}_{number}"


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def settings_file(self) -> Path:
        return self.path / "settings.json"

    @property
    def metrics(self) -> Path:
        return self.path / "metrics.jsonl"

    @property
    def previews(self) -> Path:
        return self.path / "previews"

    @property
    def scores(self) -> Path:
        """It holds small copies of training pictures, so it is private."""
        return self.path / "scores"

    @property
    def samples(self) -> Path:
        """The order of the samples, and which are held out."""
        return self.path / "samples.json"

    @property
    def picture_losses(self) -> Path:
        return self.path / "picture_losses.safetensors"

    @property
    def workflow(self) -> Path:
        return self.path / "workflow.json"

    def lock(self) -> FileLock:
        """Whoever trains, frees or deletes the run holds it. Acquiring it does not wait."""
        return FileLock(self.path / ".lock", timeout=0)

    def checkpoint(self, step: int) -> Path:
        """The adapter at this step, as Load LoRA takes it."""
        return self.path / "checkpoints" / f"{self.name}_{step:06}.safetensors"

    def checkpoints(self) -> dict[int, Path]:
        return _files_by_step(self.path / "checkpoints")

    def embedding(self, checkpoint: Path) -> Path:
        """The trained token that goes with a checkpoint."""
        return self.path / "embeddings" / checkpoint.name

    def state(self, step: int) -> Path:
        """All that it takes to continue from this step."""
        return self.path / "resume" / f"{step:06}.safetensors"

    def states(self) -> dict[int, Path]:
        return _files_by_step(self.path / "resume")

    def step_reached(self) -> int:
        """From which it would go on."""
        return max(self.states() or self.checkpoints(), default=0)

    def holds_a_run(self) -> bool:
        return self.settings_file.is_file()

    def settings(self) -> StoredSettings:
        path = self.settings_file
        try:
            stored: StoredSettings = json.loads(retrying(path.read_bytes))
        except ValueError as error:
            raise ValueError(f"{path} is damaged ({error}). Mend it, or train under another name.") from None
        if stored["version"] != FORMAT_VERSION:
            raise ValueError(f"{path} is from a newer Graft. Update Graft, or train under another name.")
        return stored


def _files_by_step(folder: Path) -> dict[int, Path]:
    """In the order of their steps."""
    files = {}
    for path in sorted(folder.glob("*.safetensors")):
        match = re.search(r"(?:^|_)(\d{6,})$", path.stem)
        if match and not path.name.startswith("."):
            files[int(match[1])] = path
    return dict(sorted(files.items()))
