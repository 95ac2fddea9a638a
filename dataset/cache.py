"""The encode cache: one file for each latent or text, named by what went into it."""

import json
import os
import time
import weakref
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from blake3 import blake3

from ..storage import TEMPORARY, pack, unpack, write_whole
from .stamps import stamp

FORMAT_VERSION = 1
_SETTLING_NS = 2_000_000_000  # FAT's clock tick: a file this new could change again and keep its stamp


def key_of(*ingredients: Any) -> str:
    """For plain values, whose repr says all."""
    return blake3(repr((FORMAT_VERSION, ingredients)).encode()).hexdigest(16)


@dataclass(frozen=True, slots=True)
class Entry:
    key: str
    size: int
    folder: Path

    def load(self) -> Any:
        path = self.folder / f"{self.key}.safetensors"
        try:
            return unpack(path.read_bytes(), FORMAT_VERSION)
        except (FileNotFoundError, ValueError):
            path.unlink(missing_ok=True)
            raise RuntimeError(
                f"The cached encoding {path} was damaged or deleted. Run again, and it is encoded anew."
            ) from None


class Cache:
    """Its index only saves work: it holds what was learnt of each file, for as long as the file is unchanged."""

    _open: ClassVar[weakref.WeakSet["Cache"]] = weakref.WeakSet()
    _losses: ClassVar[int] = 0

    def __init__(self, folder: Path, dataset_name: str) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder, self._index_path = folder, folder / f"{key_of(dataset_name)}.json"
        self._index: dict[str, Any] = {}
        with suppress(FileNotFoundError, ValueError, TypeError):
            self._index = dict(json.loads(self._index_path.read_bytes()))
        self._learnt: dict[str, Any] = {}
        self._entries: dict[str, Entry] = {}
        self._grew = False
        Cache._open.add(self)

    def about(self, path: Path, question: str, answer: Callable[[Path], Any]) -> Any:
        """`answer(path)`, which must be plain JSON, remembered until the file changes."""
        name, now = f"{question} {path}", stamp(path)
        then, value = self._learnt.get(name) or self._index.get(name) or (None, None)
        if then != now:
            value = answer(path)
        if time.time_ns() - now[1] not in range(-_SETTLING_NS, _SETTLING_NS):
            self._learnt[name] = [now, value]
        return value

    def find(self, key: str) -> Entry | None:
        """The entry, if it is there and sound."""
        if key not in self._entries:
            try:
                seen = self._stamp(key)
                if self._index.get(key) != seen:
                    unpack(Path(self._path(key)).read_bytes(), FORMAT_VERSION)
            except (FileNotFoundError, ValueError):
                return None
            self._enter(key, seen)
        return self._entries[key]

    def store(self, key: str, value: Any) -> None:
        write_whole(Path(self._path(key)), pack(value, FORMAT_VERSION), durable=False)
        self._enter(key, self._stamp(key))
        self._grew = True

    def __getitem__(self, key: str) -> Entry:
        return self._entries[key]

    def _path(self, key: str) -> str:
        return f"{self._folder}{os.sep}{key}.safetensors"

    def _stamp(self, key: str) -> list[int]:
        status = os.stat(self._path(key))  # noqa: PTH116
        return [status.st_size, status.st_mtime_ns]

    def _enter(self, key: str, seen: list[int]) -> None:
        self._learnt[key], self._entries[key] = seen, Entry(key, seen[0], self._folder)

    def close(self, limit: int | None = None) -> None:
        """Save the index. With a limit in bytes, drop the entries that were read longest ago."""
        if self._learnt != self._index:
            with suppress(PermissionError):  # on Windows, while another program keeps it open
                write_whole(self._index_path, json.dumps(self._learnt).encode(), durable=False)
        self._index, self._learnt = {}, {}
        if limit is not None and self._grew:
            _shrink(self._folder, limit, {key for cache in Cache._open for key in cache._entries})

    def bytes_in_use(self) -> int:
        return sum(entry.size for entry in self._entries.values())

    @classmethod
    def losses(cls) -> int:
        """Rises whenever data that is still in use has lost an entry, or had one changed."""
        for cache in list(cls._open):
            try:
                intact = all(cache._stamp(key)[0] == entry.size for key, entry in cache._entries.items())
            except FileNotFoundError:
                intact = False
            if not intact:
                cls._open.discard(cache)
                cls._losses += 1
        return cls._losses


def _shrink(folder: Path, limit: int, in_use: Collection[str]) -> None:
    def statuses(entries: Iterable[os.DirEntry[str]]) -> Iterable[tuple[str, os.stat_result]]:
        for entry in entries:
            with suppress(FileNotFoundError):  # another server is tidying too
                yield entry.name, entry.stat()

    with os.scandir(folder) as entries:
        files = sorted(statuses(entries), key=lambda file: max(file[1].st_atime, file[1].st_mtime))
    excess = sum(status.st_size for _, status in files) - limit
    for name, status in files:
        abandoned = time.time() - status.st_mtime > 3600
        if abandoned if name.endswith(TEMPORARY) else excess > 0 and name.partition(".")[0] not in in_use:
            with suppress(OSError):
                (folder / name).unlink()
                excess -= status.st_size
