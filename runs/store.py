"""Finds the folder of the run to continue, or makes a new one. Two runs never share a folder or a file."""

import glob
import io
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from ..host import folders
from ..storage import header, write_whole
from .folder import FORMAT_VERSION, RunFolder, StoredSettings, numbered
from .migration import READING, Recognition


class RunStore:
    """All the runs under ComfyUI's output folder."""

    def __init__(self) -> None:
        self._output = folders.output()
        self._root = self._output / "graft"

    def all(self) -> list[RunFolder]:
        candidates = map(RunFolder, self._root.glob("*"))
        return [folder for folder in candidates if folder.holds_a_run()]

    def named(self, name: str) -> RunFolder:
        """The run of exactly this name. The name is only compared, so it may come from a request."""
        runs = {folder.name: folder for folder in self.all()}
        if name not in runs:
            raise ValueError(f"There is no run named {name!r} in {self._root}. It has: {', '.join(sorted(runs))}.")
        return runs[name]

    def under(self, name: str) -> list[RunFolder]:
        """The runs of this name, numbered or not, the most recently opened first."""
        pattern = glob.escape(name)
        files = list(self._root.glob(f"{pattern}/settings.json"))
        for file in self._root.glob(f"{pattern}_*/settings.json"):
            if file.parent.name[len(name) + 1 :].isdigit():
                files.append(file)
        files.sort(key=lambda file: -file.stat().st_mtime_ns)
        runs = [RunFolder(file.parent) for file in files]
        # face_512 is a run of face only if Graft gave it that number.
        return [run for run in runs if name.casefold() in (run.name.casefold(), run.settings()["name"].casefold())]

    def started(self, name: str, recognition: Recognition) -> StoredSettings | None:
        """What this run was started with, or None if it has not been."""
        for folder in self.under(name):
            settings = folder.settings()
            if folder.states() and not recognition.differences(settings):
                return settings
        return None

    @contextmanager
    def claim(self, name: str, recognition: Recognition, steps: int, ranks: int) -> Iterator[tuple[RunFolder, str]]:
        """Locks the run's folder for this process. Also gives a note: why it is a new run beside others,
        or what is now read differently for one that continues.
        """
        self._root.mkdir(parents=True, exist_ok=True)
        with self._naming_lock():
            folder, reason = self._choose(name, recognition, steps)
            for subfolder in ("checkpoints", "resume"):
                (folder.path / subfolder).mkdir(parents=True, exist_ok=True)
            lock = _run_lock(folder.path)
            try:
                lock.acquire()
            except Timeout:
                raise RuntimeError(
                    f"Another ComfyUI is training {folder.name} now. Wait for it, or train under another name."
                ) from None
        try:
            earlier = folder.settings() if folder.holds_a_run() else None
            settings = StoredSettings(
                version=FORMAT_VERSION,
                name=earlier["name"] if earlier else name,
                steps=steps,
                ranks=ranks,
                identity=recognition.identity,
                epoch_samples=recognition.epoch_samples(earlier),
                reading=READING,
            )
            write_whole(folder.settings_file, json.dumps(settings, indent=2).encode())
            yield folder, reason
        finally:
            lock.release()

    def publish(self, kind: str, name: str, content: bytes) -> Path:
        """Puts a file where ComfyUI lists its kind, such as `loras`, unless this very file is there already."""
        (self._output / kind).mkdir(exist_ok=True)
        with self._naming_lock():
            for candidate in numbered(name):
                path = self._published_file(kind, candidate)
                # A file of this name in the models folder would be loaded in its place.
                namesakes = [file for file in (path, *folders.listed(kind, path.name)) if file.exists()]
                if all(_has_content(file, content) for file in namesakes):
                    break
            if not path.exists():
                write_whole(path, content)
        return path

    def _naming_lock(self) -> FileLock:
        return FileLock(self._root / ".lock")

    def _published_file(self, kind: str, name: str) -> Path:
        return self._output / kind / f"{name}.safetensors"

    def _choose(self, name: str, recognition: Recognition, steps: int) -> tuple[RunFolder, str]:
        reason = ""
        for folder in self.under(name):
            obstacles = _reasons_not_to_continue(folder, recognition, steps)
            if not obstacles:
                return folder, recognition.note(folder.settings())
            reason = reason or f"This is a new run, because it differs from {folder.name}: {'; '.join(obstacles)}."
        return RunFolder(self._root / next(filter(self._is_free, numbered(name)))), reason

    def _is_free(self, name: str) -> bool:
        has_adapter = folders.listed("loras", f"{name}.safetensors") or self._published_file("loras", name).exists()
        return not has_adapter and not _is_in_use(self._root / name)


def _run_lock(path: Path) -> FileLock:
    return FileLock(path / ".lock", timeout=0)


def _reasons_not_to_continue(folder: RunFolder, recognition: Recognition, steps: int) -> list[str]:
    reasons = recognition.differences(folder.settings())
    steps_done = max(folder.states(), default=0)
    if steps_done > steps:
        reasons.append(f"it is past `steps`, at {steps_done}")
    if folder.checkpoints() and not folder.states():
        reasons.append("its resume folder was emptied")
    return reasons


def _is_in_use(path: Path) -> bool:
    """A folder that a kill left with no file in it is free, unless its owner lives."""
    if not path.exists():
        return False
    if path.is_file() or any(file.is_file() and not file.name.startswith(".") for file in path.rglob("*")):
        return True
    try:
        with _run_lock(path):
            return False
    except Timeout:
        return True


def _has_content(path: Path, content: bytes) -> bool:
    with path.open("rb") as file:  # the header has a hash of the tensors
        return path.stat().st_size == len(content) and header(file) == header(io.BytesIO(content))
