"""The names in a folder, read once and then looked up in any letter case."""

import os
import re
import unicodedata
from collections import defaultdict
from functools import cached_property
from pathlib import Path

from ..items import Skip
from ..media import pictures
from .roots import Roots

_SYSTEM_FILES = {"__macosx", "@eadir", "thumbs.db", "desktop.ini", "$recycle.bin", "icon\r"}
_NUMBERED_STEM = re.compile(r"(.+)_\d+")


def fold(name: str) -> str:
    """A name for comparing, in which letter case, composed accents and no-break spaces make no difference."""
    return unicodedata.normalize("NFKC", name).casefold()


def split_name(name: str) -> tuple[str, str]:
    """A file name's stem and its suffix in lower case. This is much faster than making a Path."""
    stem, suffix = os.path.splitext(name)  # noqa: PTH122
    return stem, suffix.lower()


class Listing:
    """One folder's files and subfolders, in the same order on every system.

    Hidden and system files are left out. Links that lead out of the roots are listed in `skipped`.
    """

    def __init__(self, folder: Path, roots: Roots) -> None:
        folder_name = roots.name(folder)
        self._prefix = "" if folder_name == "." else f"{folder_name}/"
        self.folder = folder
        self.files: list[str] = []
        self.subfolders: list[str] = []
        self.skipped: list[Skip] = []
        self._files_by_folded_name: defaultdict[str, list[str]] = defaultdict(list)

        with os.scandir(folder) as scan:
            entries = sorted((fold(entry.name), entry.name, entry) for entry in scan)
        for folded, name, entry in entries:
            if folded.startswith(".") or folded in _SYSTEM_FILES:
                continue
            may_be_link = entry.is_symlink() or entry.is_dir()  # `is_symlink` is false for Windows' junctions
            if may_be_link and not roots.holds(Path(entry)):
                self.skipped.append(Skip(self.display_name(name), "it links to outside the dataset folders"))
            elif entry.is_dir():
                self.subfolders.append(name)
            elif entry.is_file():
                self.files.append(name)
                self._files_by_folded_name[folded].append(name)

    def display_name(self, name: str) -> str:
        """A file's path from its root, as messages show it."""
        return self._prefix + name

    def find_file(self, stem: str, suffix: str = "") -> str | None:
        """The name of the file `stem + suffix` in any letter case. A stem in exactly this case is preferred."""
        matches = self._files_by_folded_name.get(fold(stem + suffix))
        if not matches:
            return None
        for name in matches:
            if name.startswith(stem):
                return name
        return matches[0]

    def find_picture(self, *stems: str) -> Path | None:
        """A picture of any format, with the first of these stems that one has."""
        for stem in stems:
            name = self._pictures.get(fold(stem))
            if name:
                return self.folder / name
        return None

    def find_pictures(self, stem: str) -> list[Path]:
        """The picture with this stem, or else those with `_0`, `_1` and so on after it."""
        single = self.find_picture(stem)
        if single:
            return [single]
        return [self.folder / name for name in self._numbered_pictures.get(fold(stem), ())]

    @cached_property
    def _pictures(self) -> dict[str, str]:
        """File names by folded stem. Of several pictures with one stem, the first is taken."""
        by_stem: dict[str, str] = {}
        formats = pictures.formats()
        for name in self.files:
            stem, suffix = split_name(name)
            if suffix in formats:
                by_stem.setdefault(fold(stem), name)
        return by_stem

    @cached_property
    def _numbered_pictures(self) -> dict[str, list[str]]:
        """Series such as "cat": ["cat_2.png", "cat_10.png"], in the order of their numbers."""
        series = defaultdict(list)
        for stem in sorted(self._pictures, key=lambda stem: (len(stem), stem)):
            match = _NUMBERED_STEM.fullmatch(stem)
            if match:
                series[match[1]].append(self._pictures[stem])
        return series


class Listings(dict[Path, Listing]):
    """Listings by folder. Each folder is read when it is first asked for."""

    def __init__(self, roots: Roots) -> None:
        super().__init__()
        self._roots = roots

    def __missing__(self, folder: Path) -> Listing:
        listing = Listing(folder, self._roots)
        self[folder] = listing
        return listing
