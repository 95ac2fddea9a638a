"""One upload: its files are announced, arrive as one stream of bytes, and are then placed in the dataset."""

import threading
import zipfile
from collections import deque
from collections.abc import Sequence
from pathlib import Path

from ... import storage
from .. import limits
from ..media import pictures
from ..sources.leftovers import UNREADABLE
from ..sources.roots import Roots
from . import archives
from .arrivals import Arrival, announce, format_bytes
from .names import PLUG_IN_SUFFIXES
from .outcome import Outcome, Refused, why_failed
from .placing import place
from .staging import Staging
from .target import find_target
from .wrappers import landing_folder, top_folder, unwrap


class Upload:
    """The stream is the files at the indices in `wanted`, end to end. Any thread may call any method."""

    def __init__(self, folder: str, files: Sequence[tuple[str, int]], roots: Roots, language: str = "") -> None:
        """`files` are paths with their sizes. Raises Refused if the upload as a whole cannot be taken."""
        self._roots = roots
        self._language = language
        self._target = find_target(folder, roots)
        self._outcome = Outcome(self._target.name)
        self._lock = threading.Lock()
        self._is_stopped = False
        self._file_count = 0
        self._byte_count = 0
        self.received = 0  # of the stream's bytes
        self.to_unpack = 0  # bytes, of the zips that have been opened
        self.unpacked = 0

        announced = [announce(path, size, self._outcome) for path, size in files]
        self._arrivals = [arrival for arrival in announced if arrival]
        self.wanted = [index for index, arrival in enumerate(announced) if arrival and not arrival.is_refused]
        self._waiting = deque(arrival for arrival in self._arrivals if not arrival.is_refused)

        self._staging = Staging(self._target.root)
        try:
            self._admit(self._arrivals)
        except Refused as refusal:
            self._staging.remove()
            raise Refused(f"The upload is too large: {refusal}.") from None
        self._file = self._staging.new_file()  # of the first that is waiting
        self._filled = 0
        self.receive(0, b"")  # empty captions are whole already

    def receive(self, offset: int, content: bytes) -> None:
        """Take the stream's bytes from `offset` on. Those that are here already are passed over, so one may retry."""
        with self._lock:
            if self._is_stopped:
                raise Refused("The upload has ended.")
            if not 0 <= offset <= self.received:
                raise Refused(f"The upload is at byte {self.received}, and not at {offset}.")
            try:
                self._write(memoryview(content)[self.received - offset :])
            except OSError as error:
                self._is_stopped = True
                raise Refused(f"The upload has stopped, because {why_failed(error)}.") from None

    def cancel(self) -> None:
        """Take no more bytes, and unpack no more. `finish` still places what is whole."""
        self._is_stopped = True

    def finish(self) -> Outcome:
        """Place the files that are whole, and forget the others. Call it once."""
        with self._lock:
            try:
                storage.delete(self._file)  # on a full disk, the room is needed
                arrivals = self._all_arrivals()
                folder = landing_folder(arrivals, self._target.folder, self._roots)
                place(arrivals, folder, self._roots, self._outcome)
                self._note_missing_plug_ins(arrivals)
                return self._outcome
            finally:
                self._is_stopped = True
                self._staging.remove()

    def _admit(self, arrivals: Sequence[Arrival]) -> None:
        """Count these towards the limits."""
        sizes = [arrival.size for arrival in arrivals if not arrival.is_refused]
        file_count = self._file_count + len(sizes)
        byte_count = self._byte_count + sum(sizes)
        if file_count > limits.UPLOAD_FILES:
            raise Refused(f"it comes to {file_count:,} files, and the limit is {limits.UPLOAD_FILES:,}")
        if byte_count > limits.UPLOAD_BYTES:
            limit = format_bytes(limits.UPLOAD_BYTES)
            raise Refused(f"it comes to {format_bytes(byte_count)}, and the limit is {limit}")
        self._staging.check_room(sum(sizes))
        self._file_count = file_count
        self._byte_count = byte_count

    def _write(self, content: memoryview) -> None:
        while self._waiting:
            arrival = self._waiting[0]
            piece = content[: arrival.size - self._filled]
            content = content[len(piece) :]
            with storage.retrying(lambda: self._file.open("ab")) as file:
                file.write(piece)
            self.received += len(piece)
            self._filled += len(piece)
            if self._filled < arrival.size:
                return
            self._waiting.popleft().staged = self._file
            self._file = self._staging.new_file()
            self._filled = 0
        if content:
            raise Refused("The upload has more bytes than it announced.")

    def _all_arrivals(self) -> list[Arrival]:
        """With the entries of each zip in its place, and with their folders as they will be in the dataset."""
        unwrap(self._arrivals, self._target.folder, self._roots)
        entries_by_zip = {
            arrival: self._unpack(arrival, arrival.staged)
            for arrival in self._arrivals
            if arrival.kind == "zip" and arrival.staged
        }
        entries = [entry for entries in entries_by_zip.values() for entry in entries]
        unwrap(entries, self._target.folder, self._roots)
        for archive, own_entries in entries_by_zip.items():
            for entry in own_entries:
                entry.folder = archive.folder + entry.folder
        return [arrival for arrival in self._arrivals if arrival not in entries_by_zip] + entries

    def _unpack(self, zipped: Arrival, file: Path) -> list[Arrival]:
        """A zip counts as a folder: its one top folder, or else one of its own name."""
        self._byte_count -= zipped.size
        self._file_count -= 1
        try:
            with archives.open_zip(file) as archive:
                entries = archives.list_entries(archive, zipped.shown, self._language, self._outcome)
                self._admit(list(entries))
                wanted = [entry for entry in entries if not entry.is_refused]
                self.to_unpack += sum(entry.size for entry in wanted)
                for entry in wanted:
                    if not self._is_stopped:
                        self._unpack_entry(entry, archive, entries[entry])
        except (Refused, OSError) as error:
            zipped.refuse(why_failed(error), self._outcome)
            return []
        finally:
            storage.delete(file)

        if top_folder(list(entries)) is None:
            for entry in entries:
                entry.folder = (zipped.stem.rstrip(". "), *entry.folder)
        return list(entries)

    def _unpack_entry(self, entry: Arrival, archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> None:
        path = self._staging.new_file()
        try:
            with path.open("wb") as file:
                for chunk in archives.read_entry(archive, info):
                    if self._is_stopped:
                        return
                    file.write(chunk)
                    self.unpacked += len(chunk)
            entry.staged = path
        except (Refused, OSError) as error:
            entry.refuse(why_failed(error), self._outcome)
            storage.delete(path)

    def _note_missing_plug_ins(self, arrivals: Sequence[Arrival]) -> None:
        suffixes = {arrival.suffix for arrival in arrivals if arrival.staged}
        unreadable = suffixes.intersection(PLUG_IN_SUFFIXES).difference(pictures.formats())
        self._outcome.notes += sorted({f"{UNREADABLE[suffix]}." for suffix in unreadable})
