"""Matches the rows of tables with the files that they name."""

from dataclasses import dataclass
from pathlib import Path

from .. import limits
from .ledger import Ledger
from .tables import Row, parse_table


@dataclass(frozen=True, slots=True)
class Record:
    """A table's row, with its control pictures found on disk."""

    row: Row
    controls: tuple[Path, ...]


class Metadata:
    """What the tables that have been read so far say about each file."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._folders: dict[tuple[str, Path], Path | None] = {}  # thousands of rows name the same few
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

    def read(self, path: Path, start: Path, with_tags: bool = False) -> None:
        """Add a table's rows, whose relative paths begin at `start`. Raises NoCaptions for a table of anything else."""
        ledger = self._ledger
        name = ledger.roots.name(path)
        table = parse_table(path, ledger.read(path, name, limits.TABLE_BYTES), with_tags)
        ledger.tables.append(name)
        if table.unused_columns:
            ledger.notes.append(f"{name}: these columns are not used: {', '.join(table.unused_columns)}.")

        for row in table.rows:
            try:
                file = self._locate(row.file, path, start)
                controls = tuple(self._locate(control, path, start) for control in row.controls)
            except FileNotFoundError as missing:
                place = row.where.removeprefix(str(path))
                ledger.warnings.append(f"{name}{place}, names {missing}, which is not there.")
            except OSError as error:
                raise type(error)(f"{row.where}: {error}") from None
            except ValueError as error:
                raise ValueError(f"{row.where}: {error}") from None
            else:
                self._add(file, Record(row, controls))

    def _add(self, path: Path, record: Record) -> None:
        """A file may be listed again, but only with the same captions and controls."""
        self._controls.update(record.controls)
        row = record.row
        earlier = self._records.setdefault(path, record).row
        if (earlier.captions, earlier.tags, earlier.controls) != (row.captions, row.tags, row.controls):
            raise ValueError(f"{earlier.where} and {row.where} say different things about {row.file}. Keep one.")

    def _locate(self, written: str, table: Path, start: Path) -> Path:
        """The file that a cell names, in any letter case. Raises FileNotFoundError with the cell's text."""
        folder_name, _, file_name = written.strip().replace("\\", "/").rpartition("/")
        folder = self._folder(folder_name, table, start) if folder_name else start
        if folder is None:
            raise FileNotFoundError(written)
        listing = self._ledger.listings[folder]
        name = listing.find_file(file_name)
        found = folder / name if name else listing.find_picture(file_name)  # kohya's may have no suffix
        if found is None:
            raise FileNotFoundError(written)
        return found

    def _folder(self, written: str, table: Path, start: Path) -> Path | None:
        if (written, start) not in self._folders:
            try:
                found = self._ledger.find(written, table, start)
            except FileNotFoundError:
                found = None
            self._folders[written, start] = found if found and found.is_dir() else None
        return self._folders[written, start]
