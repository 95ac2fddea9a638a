"""One folder's files, and which of them belong to which picture."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from ..items import Skip
from ..media import pictures
from .roots import Roots

_SYSTEM = {"__macosx", "@eadir", "thumbs.db", "desktop.ini", "$recycle.bin", "icon\r"}


def fold(name: str) -> str:
    """A name as people read it: letter case, composed accents and no-break spaces make no difference."""
    return unicodedata.normalize("NFKC", name).casefold()


def split(name: str) -> tuple[str, str]:
    stem, suffix = os.path.splitext(name)  # noqa: PTH122
    return stem, suffix.lower()


class Listing:
    """Sorted alike on every system, without hidden files, and without links that lead out of the roots."""

    def __init__(self, folder: Path, roots: Roots) -> None:
        self.folder = folder
        self.prefix = "" if (name := roots.name(folder)) == "." else name + "/"
        self.files: list[str] = []
        self.folders: list[str] = []
        self.refused: list[Skip] = []
        self._by_name: defaultdict[str, list[str]] = defaultdict(list)
        with os.scandir(folder) as entries:
            for key, _, entry in sorted((fold(entry.name), entry.name, entry) for entry in entries):
                if key.startswith(".") or key in _SYSTEM:
                    continue
                # Windows' junctions are folders that `is_symlink` does not own up to.
                if (entry.is_symlink() or entry.is_dir()) and not roots.holds(Path(entry)):
                    self.refused.append(Skip(self.prefix + entry.name, "it links to outside the dataset folders"))
                elif entry.is_dir():
                    self.folders.append(entry.name)
                elif entry.is_file():
                    self.files.append(entry.name)
                    self._by_name[key].append(entry.name)

    def named(self, stem: str, suffix: str = "") -> str | None:
        """The file with this name in any letter case; the very same stem comes first."""
        matches = self._by_name.get(fold(stem + suffix), [])
        return next((name for name in matches if name.startswith(stem)), matches[0] if matches else None)

    @cached_property
    def _pictures(self) -> dict[str, str]:
        return {
            fold(stem): name
            for name in reversed(self.files)
            for stem, suffix in [split(name)]
            if suffix in pictures.formats()
        }

    @cached_property
    def _numbered(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for stem in sorted(self._pictures, key=lambda stem: (len(stem), stem)):
            if match := re.fullmatch(r"(.+)_\d+", stem):
                found[match[1]].append(self._pictures[stem])
        return found

    def picture(self, *stems: str) -> Path | None:
        return next((self.folder / name for stem in stems if (name := self._pictures.get(fold(stem)))), None)

    def series(self, stem: str) -> Sequence[Path]:
        """The picture with this stem, or else those with `_0`, `_1` and so on after it."""
        single = self.picture(stem)
        return [single] if single else [self.folder / name for name in self._numbered.get(fold(stem), ())]
