"""The encode cache: one file for each latent or text embedding, named by a hash of what went into it."""

import json
import os
import time
import weakref
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from blake3 import blake3

from ..storage import TEMPORARY, pack, unpack, write_whole
from .pins import Pins
from .stamps import stamp

FORMAT_VERSION = 1
_SETTLING_NS = 2_000_000_000  # FAT's clock tick: a file this new could change again and keep its stamp
_ABANDONED_SECONDS = 3600  # a temporary file this old was left by a process that was killed


def key_of(*ingredients: object) -> str:
    """A cache key: the hash of the ingredients' repr.

    Pass only strings, numbers, None and containers of them. The repr of a dataclass holds the names of its class
    and fields, so a rename would change the key. `keys.py` shows how to write such a value out.
    """
    text = repr((FORMAT_VERSION, ingredients))
    return blake3(text.encode()).hexdigest(16)


@dataclass(frozen=True, slots=True)
class Entry:
    """A value in the cache. It takes no memory until it is loaded."""

    key: str
    size: int  # of the file, in bytes
    pins: Pins

    def load(self) -> Any:
        name = f"{self.key}.safetensors"
        try:
            return unpack((self.pins.folder / name).read_bytes(), FORMAT_VERSION)
        except (FileNotFoundError, ValueError):
            path = self.pins.cache_folder / name
            path.unlink(missing_ok=True)
            raise RuntimeError(
                f"The cached encoding {path} was damaged or deleted. Run again, and it is encoded anew."
            ) from None


class Cache:
    """One dataset's view of the cache folder, whose entries all datasets share.

    Each dataset has an index, a JSON file that only saves work and may be lost at any time. It maps

        "<key>"               to [size, time of writing] of an entry whose checksum has been verified,
        "<question> <path>"   to [the file's stamp, the answer], for `remember`, and
        "<question> <key>"    to the answer, for `recall`.
    """

    _live: ClassVar[weakref.WeakSet["Cache"]] = weakref.WeakSet()  # their entries are never evicted
    _losses: ClassVar[int] = 0

    def __init__(self, folder: Path, dataset_name: str) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder = folder
        self._pins = Pins(folder)
        self._index_path = folder / f"{key_of(dataset_name)}.json"
        self._old_index = _read_index(self._index_path)
        self._new_index: dict[str, Any] = {}  # only what is used this time, so that stale records drop out
        self._entries: dict[str, Entry] = {}
        self._has_grown = False
        Cache._live.add(self)

    def remember[Answer](self, path: Path, question: str, answer: Callable[[Path], Answer]) -> Answer:
        """`answer(path)`, remembered under the name `question` until the file changes. It is stored as JSON."""
        name = f"{question} {path}"
        current_stamp = stamp(path)
        record = self._new_index.get(name) or self._old_index.get(name)
        if record and record[0] == current_stamp:
            _, value = record
        else:
            value = answer(path)

        modified_ns = current_stamp[1]
        just_written = -_SETTLING_NS <= time.time_ns() - modified_ns < _SETTLING_NS
        if not just_written:
            self._new_index[name] = [current_stamp, value]
        return value

    def recall(self, question: str, key: str) -> Any:
        """What `record` was given, now or when the dataset was last read. None if nothing was."""
        name = f"{question} {key}"
        if name not in self._new_index and name in self._old_index:
            self._new_index[name] = self._old_index[name]
        return self._new_index.get(name)

    def record(self, question: str, key: str, answer: object) -> None:
        """Keep a fact about the content that `key` is the hash of. It is stored as JSON."""
        self._new_index[f"{question} {key}"] = answer

    def find(self, key: str) -> Entry | None:
        """The entry with this key, or None if it is missing or damaged."""
        if key not in self._entries:
            try:
                entry_stamp = self._entry_stamp(key)
                if self._old_index.get(key) != entry_stamp:
                    self._verify(key)
                self._register(key, entry_stamp)
            except (FileNotFoundError, ValueError):
                return None
        return self._entries[key]

    def store(self, key: str, value: object) -> None:
        self._write(Path(self._entry_path(key)), pack(value, FORMAT_VERSION))
        self._register(key, self._entry_stamp(key))
        self._has_grown = True

    def __getitem__(self, key: str) -> Entry:
        """An entry that has already been found or stored."""
        return self._entries[key]

    def keep_records(self) -> None:
        """For work that is broken off: `close` then drops no record just because it was not reached."""
        self._new_index = self._old_index | self._new_index

    def close(self, limit: int | None = None) -> None:
        """Save the index. With a `limit` in bytes, evict the least recently used entries of the whole folder."""
        if self._new_index != self._old_index:
            with suppress(PermissionError):  # on Windows, while another program keeps the index open
                self._write(self._index_path, json.dumps(self._new_index).encode())
        self._old_index = {}
        self._new_index = {}
        if limit is not None and self._has_grown:
            in_use = {key for cache in Cache._live for key in cache._entries}
            _evict(self._folder, limit, in_use)

    def bytes_in_use(self) -> int:
        return sum(entry.size for entry in self._entries.values())

    @classmethod
    def losses(cls) -> int:
        """How many caches have had an entry deleted or resized while in use.

        Nodes report this as their fingerprint, so that ComfyUI runs them again after a loss.
        """
        for cache in list(cls._live):
            if not cache._is_intact():
                cls._live.discard(cache)
                cls._losses += 1
        return cls._losses

    def _is_intact(self) -> bool:
        try:
            return all(self._entry_stamp(key)[0] == entry.size for key, entry in self._entries.items())
        except FileNotFoundError:
            return False

    def _write(self, path: Path, content: bytes) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)  # the user may delete it at any time
        # Not durable: the checksum shows what a power cut has damaged, and it is encoded again.
        write_whole(path, content, durable=False)

    def _entry_path(self, key: str) -> str:
        """A string, because making a Path for each of thousands of look-ups is slow."""
        return f"{self._folder}{os.sep}{key}.safetensors"

    def _entry_stamp(self, key: str) -> list[int]:
        status = os.stat(self._entry_path(key))  # noqa: PTH116
        return [status.st_size, status.st_mtime_ns]

    def _verify(self, key: str) -> None:
        """Raises ValueError if the entry's checksum is wrong."""
        unpack(Path(self._entry_path(key)).read_bytes(), FORMAT_VERSION)

    def _register(self, key: str, entry_stamp: list[int]) -> None:
        self._pins.pin(f"{key}.safetensors")
        self._new_index[key] = entry_stamp
        self._entries[key] = Entry(key, size=entry_stamp[0], pins=self._pins)


def _read_index(path: Path) -> dict[str, Any]:
    """Empty if the file is missing or damaged."""
    try:
        return dict(json.loads(path.read_bytes()))
    except (FileNotFoundError, ValueError, TypeError):
        return {}


def _evict(folder: Path, limit: int, in_use: Collection[str]) -> None:
    """Delete abandoned temporary files, and the least recently used others until the folder fits in `limit` bytes."""
    files = _least_recently_used_first(folder)
    excess = sum(status.st_size for _, status in files) - limit
    for name, status in files:
        if name.endswith(TEMPORARY):
            unwanted = time.time() - status.st_mtime > _ABANDONED_SECONDS
        else:
            key = name.partition(".")[0]
            unwanted = excess > 0 and key not in in_use
        if unwanted:
            with suppress(OSError):
                (folder / name).unlink()
                excess -= status.st_size


def _least_recently_used_first(folder: Path) -> list[tuple[str, os.stat_result]]:
    """The name and status of each file."""
    statuses = {}
    with suppress(FileNotFoundError), os.scandir(folder) as entries:
        for entry in entries:
            with suppress(FileNotFoundError):  # another server may be evicting too
                statuses[entry.name] = entry.stat()

    def last_used(name: str) -> float:
        return max(statuses[name].st_atime, statuses[name].st_mtime)

    return [(name, statuses[name]) for name in sorted(statuses, key=last_used)]
