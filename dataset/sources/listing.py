"""The names in a folder, read once and then looked up in any letter case."""

import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property, lru_cache
from pathlib import Path

from ..items import Skip
from ..media import audio, pictures, video
from .roots import Roots

SYSTEM_FILES = {"__macosx", "@eadir", "thumbs.db", "desktop.ini", "$recycle.bin", "icon\r"}
LIVE_PHOTO_STILLS = (".heic", ".jpg", ".jpeg")
NUMBERED_STEM = re.compile(r"(.+)_(\d+)")


def fold(name: str) -> str:
    """A name for comparing, in which letter case, composed accents and no-break spaces make no difference."""
    return unicodedata.normalize("NFKC", name).casefold()


@lru_cache(1024)  # each name is split many times in a row
def split_name(name: str) -> tuple[str, str]:
    """A file name's stem and its suffix in lower case. This is much faster than making a Path."""
    stem, suffix = os.path.splitext(name)  # noqa: PTH122
    return stem, suffix.lower()


def is_media(suffix: str) -> bool:
    """Whether it is that of a picture or a video."""
    return suffix in pictures.formats() or suffix in video.SUFFIXES


class Listing:
    """One folder's files and subfolders, in the same order on every system.

    Hidden and system files, and links that lead out of the roots or nowhere, are in `skipped` and not in those lists.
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
            may_be_link = entry.is_symlink() or entry.is_junction()
            if folded.startswith(".") or folded in SYSTEM_FILES:
                shown = f"{name}/" if entry.is_dir(follow_symlinks=False) else name
                self.skipped.append(Skip(self.display_name(shown), "it is hidden, or the system's", expected=True))
            elif may_be_link and not roots.holds(Path(entry)):
                self.skipped.append(Skip(self.display_name(name), "it links to outside the dataset folders"))
            elif may_be_link and not Path(entry).exists():
                self.skipped.append(Skip(self.display_name(name), "it links to a file that is not there"))
            elif entry.is_dir():
                self.subfolders.append(name)
            elif entry.is_file():
                self.files.append(name)
                self._files_by_folded_name[folded].append(name)
            else:
                self.skipped.append(Skip(self.display_name(name), "it is no ordinary file"))

    def display_name(self, name: str) -> str:
        """A file's path from its root, as messages show it."""
        return self._prefix + name

    @property
    def name(self) -> str:
        """The folder's own path from its root, with a slash at its end."""
        return self._prefix or f"{self.folder.name}/"

    def find_file(self, stem: str, suffix: str = "") -> str | None:
        """The name of the file `stem + suffix` in any letter case. A stem in exactly this case is preferred."""
        matches = self._files_by_folded_name.get(fold(stem + suffix))
        if not matches:
            return None
        for name in matches:
            if name.startswith(stem):
                return name
        return matches[0]

    def caption_files(self, name: str, suffixes: Sequence[str], with_full_name: bool = True) -> Iterator[str]:
        """The files that could be the caption of photo.jpg, such as photo.jpg.txt and photo.txt, the best first."""
        stem, _ = split_name(name)
        for suffix in suffixes:
            for caption_stem in (name, stem) if with_full_name else (stem,):
                file = self.find_file(caption_stem, suffix)
                if file:
                    yield file

    def find_picture(self, *stems: str) -> Path | None:
        """A picture of any format, with the first of these stems that one has."""
        for stem in stems:
            name = self._pictures.get(fold(stem))
            if name:
                return self.folder / name
        return None

    def find_numbered_pictures(self, stem: str) -> list[Path]:
        """The pictures with `_0`, `_1` and so on after this stem, in the order of their numbers."""
        return [self.folder / name for name in self._numbered_pictures.get(fold(stem), ())]

    def find_videos(self, stem: str) -> list[Path]:
        return [self.folder / name for name in self._videos.get(fold(stem), ())]

    def find_audio(self, stem: str) -> list[Path]:
        return [self.folder / name for name in self._audio.get(fold(stem), ())]

    def has_media(self, stem: str) -> bool:
        """Whether a picture or a video has this stem."""
        return fold(stem) in self.media_stems

    def has_namesake(self, name: str) -> bool:
        """Whether another picture or video has this one's stem."""
        return bool(self._shared_stems) and fold(split_name(name)[0]) in self._shared_stems

    def is_live_photo_video(self, name: str) -> bool:
        stem, suffix = split_name(name)
        return suffix == ".mov" and any(self.find_file(stem, still) for still in LIVE_PHOTO_STILLS)

    @cached_property
    def _shared_stems(self) -> set[str]:
        if len(self.media_stems) == len(self.media):
            return set()
        counts = Counter(fold(split_name(name)[0]) for name in self.media if not self.is_live_photo_video(name))
        return {stem for stem, count in counts.items() if count > 1}

    @cached_property
    def subfolder_set(self) -> set[str]:
        return set(self.subfolders)

    @cached_property
    def media(self) -> list[str]:
        """The names of the pictures and videos."""
        return [name for name in self.files if is_media(split_name(name)[1])]

    @cached_property
    def media_stems(self) -> set[str]:
        return {fold(split_name(name)[0]) for name in self.media}

    @cached_property
    def audio_files(self) -> list[str]:
        return [name for name in self.files if split_name(name)[1] in audio.SUFFIXES]

    @cached_property
    def _audio(self) -> dict[str, list[str]]:
        return _by_stem(self.audio_files)

    @cached_property
    def _videos(self) -> dict[str, list[str]]:
        return _by_stem([name for name in self.media if split_name(name)[1] in video.SUFFIXES])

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
        numbered = []
        for stem, name in self._pictures.items():
            match = NUMBERED_STEM.fullmatch(stem)
            if match:
                numbered.append((match[1], int(match[2]), name))
        series = defaultdict(list)
        for stem, _, name in sorted(numbered):
            series[stem].append(name)
        return series


def _by_stem(names: Sequence[str]) -> dict[str, list[str]]:
    by_stem = defaultdict(list)
    for name in names:
        by_stem[fold(split_name(name)[0])].append(name)
    return by_stem


class Listings(dict[Path, Listing]):
    """Listings by folder. Each folder is read when it is first asked for."""

    def __init__(self, roots: Roots) -> None:
        super().__init__()
        self._roots = roots

    def __missing__(self, folder: Path) -> Listing:
        listing = Listing(folder, self._roots)
        self[folder] = listing
        return listing

    def display_name(self, file: Path) -> str:
        return self[file.parent].display_name(file.name)

    def walk(self, folder: Path, but_not: Collection[Path] = ()) -> Iterator[Listing]:
        """A folder and all below it, each once however many links lead to it."""
        visited = set()
        waiting = [folder]
        while waiting:
            current = waiting.pop()
            resolved = current.resolve()
            if resolved not in visited and current not in but_not:
                visited.add(resolved)
                yield self[current]
                waiting += [current / name for name in reversed(self[current].subfolders)]
