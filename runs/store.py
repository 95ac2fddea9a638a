"""Finds the folder of the run to continue, or makes a new one. Nothing is ever overwritten."""

import glob
import io
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from ..host import folders
from ..storage import header, write_whole
from .folder import FORMAT_VERSION, RunFolder, numbered
from .identity import Identity, differences


class RunStore:
    """All the runs under ComfyUI's output folder."""

    def __init__(self) -> None:
        self._output = folders.output()
        self._root = self._output / "graft"

    def named(self, name: str) -> RunFolder:
        """The run of exactly this name, which may come from anywhere."""
        found = {path.name: path for path in self._root.glob("*") if (path / "settings.json").is_file()}
        if name not in found:
            raise ValueError(f"There is no run named {name!r} in {self._root}. It has: {', '.join(sorted(found))}.")
        return RunFolder(found[name])

    def under(self, name: str) -> list[RunFolder]:
        """The runs of this name, numbered or not, the most recently opened first."""
        pattern = glob.escape(name)
        others = (p for p in self._root.glob(f"{pattern}_*/settings.json") if p.parent.name[len(name) + 1 :].isdigit())
        files = [*self._root.glob(f"{pattern}/settings.json"), *others]
        runs = [RunFolder(file.parent) for file in sorted(files, key=lambda file: -file.stat().st_mtime_ns)]
        # face_512 is a run of face only if Graft gave it that number.
        return [run for run in runs if name.casefold() in (run.name.casefold(), run.settings()["name"].casefold())]

    def ranks(self, name: str, identity: Identity) -> int | None:
        """How many the run was started on. That fixes its samples a step, however many go on with it."""
        same = (
            f.settings() for f in self.under(name) if f.states() and not differences(f.settings()["identity"], identity)
        )
        return next((settings["ranks"] for settings in same), None)

    @contextmanager
    def claim(self, name: str, identity: Identity, steps: int, ranks: int) -> Iterator[tuple[RunFolder, str]]:
        """This process's own run folder and, if it is a new one beside others, the reason."""
        self._root.mkdir(parents=True, exist_ok=True)
        with self._naming():
            folder, reason = self._choose(name, identity, steps)
            for part in ("checkpoints", "resume"):
                (folder.path / part).mkdir(parents=True, exist_ok=True)
            lock = FileLock(folder.path / ".lock", timeout=0)
            try:
                lock.acquire()
            except Timeout:
                raise RuntimeError(
                    f"Another ComfyUI is training {folder.name} now. Wait for it, or train under another name."
                ) from None
        try:
            typed = folder.settings().get("name", name)
            content = {"version": FORMAT_VERSION, "name": typed, "steps": steps, "ranks": ranks, "identity": identity}
            write_whole(folder.path / "settings.json", json.dumps(content, indent=2).encode())
            yield folder, reason
        finally:
            lock.release()

    def _naming(self) -> FileLock:
        return FileLock(self._root / ".lock")

    def _choose(self, name: str, identity: Identity, steps: int) -> tuple[RunFolder, str]:
        reasons = []
        for folder in self.under(name):
            changed = differences(folder.settings()["identity"], identity)
            if (done := max(folder.states(), default=0)) > steps:
                changed.append(f"it is past `steps`, at {done}")
            if folder.checkpoints() and not folder.states():
                changed.append("its resume folder was emptied")
            if not changed:
                return folder, ""
            reasons.append(f"This is a new run, because it differs from {folder.name}: {'; '.join(changed)}.")
        free = next(
            n
            for n in numbered(name)
            if not (
                folders.listed("loras", f"{n}.safetensors")
                or self._file("loras", n).exists()
                or self._in_use(self._root / n)
            )
        )
        return RunFolder(self._root / free), next(iter(reasons), "")

    @staticmethod
    def _in_use(path: Path) -> bool:
        """A folder that a kill left with no file in it is free, unless its owner lives."""
        if not path.exists():
            return False
        if path.is_file() or any(file.is_file() and file.name[0] != "." for file in path.rglob("*")):
            return True
        try:
            with FileLock(path / ".lock", timeout=0):
                return False
        except Timeout:
            return True

    def _file(self, kind: str, name: str) -> Path:
        return self._output / kind / f"{name}.safetensors"

    def publish(self, kind: str, name: str, content: bytes) -> Path:
        """Put a file where ComfyUI lists its kind, unless this very file is there already."""
        (self._output / kind).mkdir(exist_ok=True)
        with self._naming():
            for path in (self._file(kind, free) for free in numbered(name)):
                # One of this name in the models folder would be loaded in its place.
                if all(_holds(other, content) for other in (path, *folders.listed(kind, path.name)) if other.exists()):
                    break
            if not path.exists():
                write_whole(path, content)
        return path


def _holds(path: Path, content: bytes) -> bool:
    with path.open("rb") as file:  # the header has a hash of the tensors
        return path.stat().st_size == len(content) and header(file) == header(io.BytesIO(content))
