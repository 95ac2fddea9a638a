"""The dataset's folders as an upload finds them, and the one way in which a new file gets into them."""

import errno
import filecmp
import os
import re
import shutil
import uuid
from collections import defaultdict
from pathlib import Path

from ... import storage
from ..sources.listing import fold, split_name
from ..sources.roots import Roots
from .names import Folder, Kind, media_kind
from .outcome import Refused
from .target import writable_root

_NUMBER = re.compile(r" \(\d+\)$")


def numbered(stem: str, number: int) -> str:
    """Not "a_2", which would be a control picture of "a"."""
    return f"{stem} ({number})"


class Destination:
    """One folder, which need not exist yet. Its names are looked up in any letter case."""

    def __init__(self, path: Path, roots: Roots) -> None:
        writable_root(path, roots)
        if os.path.lexists(path) and not path.is_dir():
            raise Refused(f"the dataset has a file named {path.name}, where its folder would be")
        self.path = path
        self._roots = roots
        self._names: dict[str, str] = {}
        self._stems: defaultdict[str, set[Kind | None]] = defaultdict(set)
        self._series: defaultdict[str, list[str]] = defaultdict(list)  # "a": a.jpg, a.txt and a (2).png
        self._subfolders: dict[str, Destination] = {}
        self._exists = path.is_dir()
        for name in sorted(os.listdir(path)) if self._exists else ():  # noqa: PTH208
            self.note(name)
        self.had_media = any(map(any, self._stems.values()))

    def below(self, folder: Folder) -> "Destination":
        if not folder:
            return self
        key = fold(folder[0])
        if key not in self._subfolders:
            self._subfolders[key] = Destination(self.path / self._names.get(key, folder[0]), self._roots)
        return self._subfolders[key].below(folder[1:])

    def find(self, name: str) -> Path | None:
        found = self._names.get(fold(name))
        return self.path / found if found else None

    def kinds(self, stem: str) -> set[Kind | None]:
        """Of the files with this stem. None stands for all that are not media."""
        return self._stems.get(fold(stem), set())

    def namesakes(self, stem: str) -> list[str]:
        """The files with this stem, and then those with a number after it."""
        key = fold(stem)
        return sorted(self._series.get(key, ()), key=lambda name: fold(split_name(name)[0]) != key)

    def holds_copy(self, name: str, file: Path) -> bool:
        path = self.path / name
        is_inside = not path.is_symlink() or self._roots.holds(path)
        return is_inside and path.is_file() and filecmp.cmp(path, file, shallow=False)

    def check_link(self, name: str) -> None:
        """Refuses a link through which nothing may be written."""
        if (self.path / name).is_symlink():
            writable_root(self.path / name, self._roots)

    def add(self, file: Path, name: str, keep_original: bool = False) -> None:
        """Move a file here in one step. Nothing is overwritten."""
        if not self._exists:
            self.path.mkdir(parents=True, exist_ok=True)
            self._exists = True
        try:
            (_copy if keep_original else _rename)(file, self.path / name)
        except OSError as error:
            if error.errno != errno.EXDEV:  # another drive is mounted here, as is common in Docker
                raise
            _copy(file, self.path / name)
        self.note(name)

    def note(self, name: str) -> None:
        """Take note of a name that is in use."""
        stem = fold(split_name(name)[0])
        self._names.setdefault(fold(name), name)
        self._stems[stem].add(media_kind(name))
        for key in {stem, _NUMBER.sub("", stem)}:
            self._series[key].append(name)


def _rename(file: Path, path: Path) -> None:
    if os.path.lexists(path):
        raise Refused("another program has just made a file of its name")
    storage.retrying(lambda: file.rename(path))


def _copy(file: Path, path: Path) -> None:
    partial = path.with_name(f".{uuid.uuid4().hex[:12]}{storage.TEMPORARY}")
    try:
        shutil.copyfile(file, partial)
        _rename(partial, path)
    finally:
        storage.delete(partial)
