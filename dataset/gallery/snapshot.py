"""A dataset as it was read, and a quick way to tell whether its files have changed since."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from ..items import Item
from ..media.audio import is_audio
from ..options import Options
from ..sources.ledger import Ledger
from ..sources.listing import fold, split_name
from ..sources.load import read_all
from ..sources.marked import marks_file
from ..sources.roots import Roots

type FileStamp = tuple[int, int, int]  # the size, and the times of writing and of change


class Snapshot:
    def __init__(self, path: Path, options: Options, roots: Roots) -> None:
        ledger = Ledger(roots)
        self.dataset = read_all(path, options, ledger)
        self.items = _by_id(self.dataset.items)
        self.folders = {*ledger.listings, path if path.is_dir() else path.parent}
        self.ids_by_name: defaultdict[str, list[str]] = defaultdict(list)
        for item_id, item in self.items.items():
            self.ids_by_name[item.name].append(item_id)
        self._stamps = _stamps_in(self.folders)
        self._stem_counts = Counter(_stem(item) for item in self.items.values())
        self._has_audio = any(is_audio(item.source) for item in self.items.values())

    def follows(self, changed: Mapping[Item, Item]) -> bool:
        """Whether these new items are all that an edit has changed, so that nothing has to be read again.

        Not so for items that may share a file, or where a caption can hold lyrics or belong to a video and its sound.
        """
        return not self._has_audio and all(self._stem_counts[_stem(item)] == 1 for item in changed)

    def is_current(self) -> bool:
        return _stamps_in(self.folders) == self._stamps

    def knows(self, items: Iterable[Item]) -> bool:
        """Whether the files that hold these items' rows and marks are as they were read."""
        files = {file for item in items for file in _described_in(item)}
        return all(_stamp_now(file) == self.stamp(file) for file in files)

    def stamp(self, path: Path | None) -> FileStamp | None:
        return self._stamps.get(str(path))

    def accept(self, written: Iterable[Path]) -> None:
        """For files whose new content is already in `items`."""
        for path in written:
            self._stamps[str(path)] = _stamp_now(path)
            if self._stamps[str(path)] is None:
                del self._stamps[str(path)]


def _described_in(item: Item) -> list[Path]:
    """A caption file is not among them, since the editor compares its text."""
    assert isinstance(item.source, Path)
    row = item.places and item.places.row
    return [marks_file(item.source), *([row.table] if row else [])]


def _stamp_now(path: Path) -> FileStamp | None:
    try:
        return _stamp(path.stat())
    except OSError:
        return None


def _stem(item: Item) -> str:
    return fold(split_name(item.name)[0])


def _by_id(items: Iterable[Item]) -> dict[str, Item]:
    """A file that a settings file reads twice is shown once, unless it has another caption each time."""
    distinct: dict[object, Item] = {}
    for item in items:
        assert item.places
        distinct.setdefault((item.name, item.places.row, item.places.caption_files), item)
    seen: Counter[str] = Counter()
    by_id = {}
    for item in distinct.values():
        seen[item.name] += 1
        by_id[item.name if seen[item.name] == 1 else f"{item.name}/{seen[item.name]}"] = item
    return by_id


def _stamps_in(folders: Iterable[Path]) -> dict[str, FileStamp | None]:
    """None for a subfolder. Not `stamps.stamp`, which on Windows opens each file, where a listing tells this much."""
    stamps: dict[str, FileStamp | None] = {}
    for folder in folders:
        with suppress(FileNotFoundError), os.scandir(folder) as entries:
            for entry in entries:
                try:
                    stamps[entry.path] = None if entry.is_dir() else _stamp(entry.stat())
                except OSError:  # a broken link, or it has just been deleted
                    continue
    return stamps


def _stamp(status: os.stat_result) -> FileStamp:
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns
