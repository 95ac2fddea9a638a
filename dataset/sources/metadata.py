"""Matches the rows of JSONL and CSV tables with the files that they name."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

from ..items import Skip
from .listing import Listings
from .roots import Roots
from .tables import Row, read_rows


@dataclass(frozen=True, slots=True)
class Record:
    """A table's row, with its control pictures found on disk."""

    row: Row
    controls: tuple[Path, ...]


class Metadata:
    """What the tables that have been read so far say about each file."""

    def __init__(self, roots: Roots, listings: Listings) -> None:
        self._find_folder = cache(roots.find)  # thousands of rows name the same few folders
        self._listings = listings
        self._records: dict[Path, Record] = {}
        self._controls: set[Path] = set()

    @property
    def files(self) -> list[Path]:
        """The files that have a row, in the order of the rows."""
        return list(self._records)

    def get(self, path: Path) -> Record | None:
        if not self._records:  # most folders have no table, and hashing thousands of paths takes time
            return None
        return self._records.get(path)

    def is_control(self, folder: Path, name: str) -> bool:
        """Whether some row names this file as a control picture."""
        return bool(self._controls) and folder / name in self._controls

    def read(self, table: Path) -> list[Skip]:
        """Add a table's rows. Returns a skip for each row that names a missing file."""
        skipped = []
        for row in read_rows(table):
            try:
                path = self._locate(row.file, table.parent)
                controls = tuple(self._locate(control, table.parent) for control in row.controls)
            except FileNotFoundError as missing:
                skipped.append(Skip(row.file, f"{row.where} names {missing}, which is not there"))
            except (PermissionError, ValueError) as error:
                raise type(error)(f"{row.where}: {error}") from None
            else:
                self._add(path, Record(row, controls))
        return skipped

    def _add(self, path: Path, record: Record) -> None:
        """A file may be listed again, but only with the same caption and controls."""
        self._controls.update(record.controls)
        row = record.row
        earlier = self._records.setdefault(path, record).row
        if earlier.caption != row.caption or earlier.controls != row.controls:
            raise ValueError(f"{earlier.where} and {row.where} say different things about {row.file}. Keep one.")

    def _locate(self, written: str, table_folder: Path) -> Path:
        """The file that a cell names, in any letter case. Raises FileNotFoundError with the cell's text."""
        folder_name, _, file_name = written.strip().replace("\\", "/").rpartition("/")
        try:
            folder = self._find_folder(folder_name, table_folder) if folder_name else table_folder
            listing = self._listings[folder]
        except (FileNotFoundError, NotADirectoryError):
            raise FileNotFoundError(written) from None
        found = listing.find_file(file_name)
        if found is None:
            raise FileNotFoundError(written)
        return listing.folder / found
