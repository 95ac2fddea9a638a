"""Lists the datasets under the roots, by names alone. A folder is read again only once it has changed."""

import os
import re
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from .media import audio, pictures, video
from .sources.companions import CONTROL_LABEL, MASK_LABEL
from .sources.layout import Layout
from .sources.listing import SYSTEM_FILES, fold, split_name
from .sources.roots import LIST_SUFFIXES, Roots
from .sources.side_folders import is_side_name

# What ComfyUI's editor puts into input/.
_COMFYUI_FOLDERS = {"3d", "audio", "backgrounds", "clipspace", "pasted", "threed", "webcam"}
_LISTED_DEPTH = 3  # deeper folders count towards those above them
_MOST_FOLDERS = 2000  # that are read for one folder of a root
_MOST_LISTED = 100  # of one folder's subfolders
_MOST_LISTS = 50  # in a folder. More are side files, one for each sample.
_GLANCE_BYTES = 65_536
_SETTLING_NS = 2 * 10**9  # FAT's clock ticks this slowly, so a folder may change again and keep its time
_TABLE_SIGN = rb"(?i)file_?name|(image|video|audio)_path|caption"
_YAML_SIGN = rb"(?m)^\s*datasets:"
# What a trainer's dataset file or a table has near its start.
_SIGNS = {
    ".toml": rb"\[\[\s*(datasets|directory)\s*\]\]",
    ".yaml": _YAML_SIGN,
    ".yml": _YAML_SIGN,
    ".json": rb'"(concepts|concept_stats|include_subdirectories|audio_path)"|\{\s*"[^"]+"\s*:\s*\{\s*"(caption|tags)"',
    ".jsonl": _TABLE_SIGN,
    ".csv": _TABLE_SIGN,
}


@dataclass(frozen=True)
class Entry:
    """`DatasetEntry` in web/host/upload-routes.js."""

    folder: str  # as it is typed into Load Dataset
    counts: dict[str, int]  # by "picture", "clip" and "audio file", without masks and controls
    cover: str = ""  # a picture or a video, as it would be typed
    updated: float = 0  # seconds since 1970
    inside: tuple["Entry", ...] = ()
    is_file: bool = False  # a table, or a trainer's dataset file
    is_partial: bool = False  # whether it has more folders than were read


@dataclass(frozen=True)
class _Contents:
    counts: Counter[str]
    cover: str
    subfolders: list[str]
    links: list[str]
    lists: list[str]


def catalogue(roots: Roots) -> list[Entry]:
    """What lies directly in the roots. A root's own loose files are no dataset."""
    entries: list[Entry | None] = []
    for root in dict.fromkeys(roots.resolved):
        with suppress(OSError):  # a root need not exist
            contents = _contents(root, root.stat().st_mtime_ns)
            names = _subfolders(root, contents, roots)
            if root == roots.resolved[-1]:
                names = [name for name in names if name not in _COMFYUI_FOLDERS]
            entries += [_Walk(roots).entry((root / name).resolve(), typed_name(root / name, roots)) for name in names]
            entries += [_file_entry(root / name, typed_name(root / name, roots)) for name in contents.lists]
    return [entry for entry in entries if entry]


def typed_name(path: Path, roots: Roots) -> str:
    """The shortest text that Load Dataset takes for this path. One root's `cats` hides that of the next."""
    relative = roots.name(path)
    for name in (relative, f"{roots.root_of(path).name}/{relative}"):
        with suppress(OSError, ValueError):
            if roots.find(name) == path:
                return name
    return path.as_posix()


class _Walk:
    def __init__(self, roots: Roots) -> None:
        self._roots = roots
        self._visited: set[Path] = set()

    def entry(self, folder: Path, name: str, depth: int = 1) -> Entry | None:
        """None if there is nothing to train on in or below the folder, whose links have been followed."""
        self._visited.add(folder)
        try:
            status = folder.stat()
            contents = _contents(folder, status.st_mtime_ns)
        except OSError:
            return None
        subfolders = _subfolders(folder, contents, self._roots)
        if contents.counts or not all(map(is_side_name, subfolders)):
            subfolders = [subfolder for subfolder in subfolders if not is_side_name(subfolder)]

        children = []
        is_partial = False
        for subfolder in subfolders:
            path = folder / subfolder
            is_partial = len(self._visited) >= _MOST_FOLDERS
            if is_partial:
                break
            real = path.resolve() if subfolder in contents.links else path
            if real not in self._visited:
                children.append(self.entry(real, f"{name}/{subfolder}", depth + 1))
        below = [child for child in children if child]
        files = [_file_entry(folder / file, f"{name}/{file}") for file in contents.lists]
        inside = [*filter(None, files), *below]
        if not (contents.counts or inside):
            return None

        covers = (child.cover for child in below if child.cover)
        return Entry(
            folder=name,
            counts=dict(sum((Counter(child.counts) for child in below), contents.counts)),
            cover=f"{name}/{contents.cover}" if contents.cover else next(covers, ""),
            updated=max([status.st_mtime, *(child.updated for child in below)]),
            inside=tuple(inside[:_MOST_LISTED]) if depth < _LISTED_DEPTH else (),
            is_partial=is_partial or any(child.is_partial for child in below),
        )


def _subfolders(folder: Path, contents: _Contents, roots: Roots) -> list[str]:
    linked = [name for name in contents.links if roots.holds(folder / name) and (folder / name).is_dir()]
    return contents.subfolders + linked


def _file_entry(path: Path, name: str) -> Entry | None:
    with suppress(OSError):
        status = path.stat()
        if _lists_a_dataset(path, status.st_mtime_ns):
            return Entry(name, {}, updated=status.st_mtime, is_file=True)
    return None


@lru_cache(10_000)
def _lists_a_dataset(path: Path, changed_ns: int) -> bool:
    with path.open("rb") as file:
        return bool(re.search(_SIGNS[path.suffix.lower()], file.read(_GLANCE_BYTES)))


def _contents(folder: Path, changed_ns: int) -> _Contents:
    is_settled = abs(time.time_ns() - changed_ns) > _SETTLING_NS
    return _remembered(folder, changed_ns) if is_settled else _read(folder)


@lru_cache(50_000)
def _remembered(folder: Path, changed_ns: int) -> _Contents:
    return _read(folder)


def _read(folder: Path) -> _Contents:
    nouns = dict.fromkeys(pictures.formats(), "picture")
    nouns |= dict.fromkeys(video.SUFFIXES, "clip") | dict.fromkeys(audio.SUFFIXES, "audio file")
    media: dict[str, list[str]] = {noun: [] for noun in nouns.values()}
    subfolders = []
    links = []
    lists = []
    with os.scandir(folder) as scan:
        for entry in scan:
            name = entry.name
            stem, suffix = split_name(name.lower())
            if suffix == ".txt" or name.startswith(".") or fold(name) in SYSTEM_FILES:
                continue
            if suffix in nouns and not entry.is_dir(follow_symlinks=False):
                if not stem.endswith((MASK_LABEL, CONTROL_LABEL)):
                    media[nouns[suffix]].append(name)
            elif entry.is_symlink() or entry.is_junction():
                links.append(name)
            elif entry.is_dir():
                subfolders.append(name)
            elif suffix in LIST_SUFFIXES and name.lower() not in Layout.tables and entry.is_file():
                lists.append(name)
    return _Contents(
        counts=Counter({noun: len(names) for noun, names in media.items() if names}),
        cover=min(media["picture"] or media["clip"], default=""),
        subfolders=sorted(subfolders, key=fold),
        links=sorted(links, key=fold),
        lists=sorted(lists, key=fold) if len(lists) <= _MOST_LISTS else [],
    )
