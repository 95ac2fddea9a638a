"""Finds the folder of the run to continue, or makes a new one. Two runs never share a folder or a file."""

import glob
import io
import itertools
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock, Timeout

from ..host import folders
from ..storage import despite_deletion, header, write_whole
from .claim import Claim
from .folder import RunFolder, name_with_step, numbered
from .root import runs_folder, stored_runs

if TYPE_CHECKING:  # `graft export` starts seconds sooner without the training code
    from .recognition import Recognition


class RunStore:
    """All the runs under ComfyUI's output folder."""

    def __init__(self) -> None:
        self._output = folders.output()
        self._root = runs_folder()

    def named(self, name: str) -> RunFolder:
        """The run of exactly this name. The name is only compared, so it may come from a request."""
        runs = stored_runs()
        if name not in runs:
            raise ValueError(f"There is no run named {name!r}. The runs are: {', '.join(sorted(runs)) or 'none'}.")
        return runs[name]

    def under(self, name: str) -> list[RunFolder]:
        """The runs of this name, numbered or not, the most recently opened first."""
        pattern = glob.escape(name)
        files = list(self._root.glob(f"{pattern}/settings.json"))
        for file in self._root.glob(f"{pattern}_*/settings.json"):
            if file.parent.name[len(name) + 1 :].isdigit():
                files.append(file)

        opened_at = {}
        for file in files:
            run = RunFolder(file.parent)
            with suppress(FileNotFoundError):
                # face_512 is a run of face only if Graft gave it that number.
                if name.casefold() in (run.name.casefold(), run.settings()["name"].casefold()):
                    opened_at[run] = file.stat().st_mtime_ns
        return sorted(opened_at, key=lambda run: -opened_at[run])

    def find(self, name: str, recognition: "Recognition", steps: int) -> RunFolder | None:
        """This very run, if it is stored. Release 0.1.0 could store one twice, and then the furthest counts."""
        runs = [folder for folder in self.under(name) if not recognition.differences(folder.settings())]
        within_steps = [folder for folder in runs if folder.step_reached() <= steps]
        return max(within_steps or runs, key=RunFolder.step_reached, default=None)

    def claim(self, name: str, found: RunFolder | None) -> Claim:
        """Locks the run that was found, or else a new folder under this name."""
        with self._naming_lock():
            return Claim(found or RunFolder(self._root / next(filter(self._is_free, numbered(name)))))

    def publish(self, kind: str, name: str, content: bytes) -> Path:
        """Puts a file where ComfyUI lists its kind, such as `loras`, unless this very file is there already.

        A name that is taken gets a number.
        """
        return self._publish(kind, numbered(name), content)

    def publish_embedding(self, name: str, content: bytes) -> Path:
        in_prompts = re.sub(r"[\s()\[\],]", "_", name)  # there, any of these would end the name
        return self.publish("embeddings", in_prompts, content)

    def publish_adapter(self, run: str, step: int, content: bytes, is_final: bool) -> Path:
        """A run's first finished adapter has the run's name alone. Any other also has its step."""
        with_step = name_with_step(run, step)
        for name in (run, with_step):
            path = self._published_file("loras", name)
            with suppress(FileNotFoundError):
                if _has_content(path, content):
                    return self._publish("loras", itertools.chain([name], numbered(with_step)), content)
        return self._publish("loras", itertools.chain([run] if is_final else [], numbered(with_step)), content)

    def _publish(self, kind: str, names: Iterator[str], content: bytes) -> Path:
        def may_take(path: Path) -> bool:
            # A file of this name in the models folder would be loaded in its place.
            namesakes = [file for file in (path, *folders.listed(kind, path.name)) if file.exists()]
            return all(_has_content(file, content) for file in namesakes)

        with self._naming_lock():
            paths = (self._published_file(kind, name) for name in names)
            path = next(path for path in paths if despite_deletion(partial(may_take, path)))
            if not path.exists():
                write_whole(path, content)
        return path

    def _naming_lock(self) -> AbstractContextManager[object]:
        def acquire() -> AbstractContextManager[object]:
            self._root.mkdir(parents=True, exist_ok=True)
            return FileLock(self._root / ".lock").acquire()

        return despite_deletion(acquire)

    def _published_file(self, kind: str, name: str) -> Path:
        return self._output / kind / f"{name}.safetensors"

    def _is_free(self, name: str) -> bool:
        has_adapter = folders.listed("loras", f"{name}.safetensors") or self._published_file("loras", name).exists()
        return not has_adapter and not despite_deletion(lambda: _is_in_use(RunFolder(self._root / name)))


def _is_in_use(folder: RunFolder) -> bool:
    """A folder that a kill left with no file in it is free, unless its owner lives."""
    path = folder.path
    if not path.exists():
        return False
    if path.is_file() or any(file.is_file() and not file.name.startswith(".") for file in path.rglob("*")):
        return True
    try:
        with folder.lock():
            return False
    except Timeout:
        return True


def _has_content(path: Path, content: bytes) -> bool:
    with path.open("rb") as file:  # the header has a hash of the tensors
        return path.stat().st_size == len(content) and header(file) == header(io.BytesIO(content))
