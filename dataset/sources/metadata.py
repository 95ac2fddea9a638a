"""Matches the rows of tables with the files that they name."""

from dataclasses import dataclass
from pathlib import Path

from .. import limits
from ..media.audio import is_audio
from .ledger import Ledger
from .listing import Listing
from .tables import Row, parse_table


@dataclass(frozen=True, slots=True)
class Record:
    """A table's row, with its controls and its soundtrack found on disk."""

    table: Path
    row: Row
    controls: tuple[Path, ...]
    soundtrack: Path | None = None


@dataclass(frozen=True)
class TableRules:
    starts: tuple[Path, ...] = ()  # where its relative paths may begin. By default that is beside it.
    is_kohyas: bool = False  # whether tags follow each caption, and a file's suffix may be left out
    repeats_files: bool = False  # whether a file may have several rows, each of which is a sample


PLAIN_TABLE = TableRules()


class Metadata:
    """What the tables that have been read so far say about each file."""

    def __init__(self, ledger: Ledger) -> None:
        self.rows: list[tuple[Path, Record]] = []  # without those that only repeat another
        self._ledger = ledger
        self._folders: dict[tuple[str, Path], Path | None] = {}  # thousands of rows name the same few
        self._records: dict[Path, Record] = {}
        self._contents: set[object] = set()
        self._controls: set[Path] = set()

    def get(self, listing: Listing, name: str) -> Record | None:
        if not self._records:  # most folders have no table, and making thousands of paths takes time
            return None
        return self._records.get(listing.folder / name)

    def is_control(self, folder: Path, name: str) -> bool:
        """Whether some row names this file as a control picture."""
        return bool(self._controls) and folder / name in self._controls

    def read(self, path: Path, rules: TableRules = PLAIN_TABLE) -> None:
        """Add a table's rows. Raises NoCaptions for a table of anything else."""
        ledger = self._ledger
        name = ledger.roots.name(path)
        table = parse_table(path, ledger.read(path, name, limits.TABLE_BYTES), with_tags=rules.is_kohyas)
        ledger.tables.append(name)
        if table.unused_columns:
            ledger.notes.append(f"{name}: these columns are not used: {', '.join(table.unused_columns)}.")

        for row in table.rows:
            try:
                file = self._locate(row.file, path, rules)
                controls = tuple(self._locate(control, path, rules) for control in row.controls)
            except FileNotFoundError as missing:
                place = row.where.removeprefix(str(path))
                ledger.warnings.append(f"{name}{place}, names {missing}, which is not there.")
            except OSError as error:
                raise type(error)(f"{row.where}: {error}") from None
            except ValueError as error:
                raise ValueError(f"{row.where}: {error}") from None
            else:
                self._add(file, Record(path, row, controls, self._soundtrack(row, path, rules)), rules)

    def _soundtrack(self, row: Row, table: Path, rules: TableRules) -> Path | None:
        """Most models need none, so a row stays even if its soundtrack is not there."""
        if not row.soundtrack:
            return None
        try:
            found = self._locate(row.soundtrack, table, rules)
        except (OSError, ValueError):
            found = None
        if found and is_audio(found):
            return found
        place = self._ledger.roots.name(table) + row.where.removeprefix(str(table))
        self._ledger.warnings.append(f"{place}, names {row.soundtrack}, which is no audio file that Graft can find.")
        return None

    def _add(self, path: Path, record: Record, rules: TableRules) -> None:
        row = record.row
        content = (path, row.captions, row.tags, row.song, record.controls, record.soundtrack)
        if content in self._contents:
            return
        earlier = self._records.setdefault(path, record).row
        if earlier is not row and not rules.repeats_files:
            raise ValueError(f"{earlier.where} and {row.where} say different things about {row.file}. Keep one.")
        self._contents.add(content)
        self._controls.update(record.controls)
        self.rows.append((path, record))

    def _locate(self, written: str, table: Path, rules: TableRules) -> Path:
        """The file that a cell names, in any letter case. Raises FileNotFoundError with the cell's text."""
        folder_name, _, file_name = written.strip().replace("\\", "/").rpartition("/")
        for start in rules.starts or (table.parent,):
            folder = self._folder(folder_name, table, start) if folder_name else start
            if folder is None:
                continue
            listing = self._ledger.listings[folder]
            name = listing.find_file(file_name)
            if name:
                return folder / name
            without_suffix = listing.find_picture(file_name) if rules.is_kohyas else None
            if without_suffix:
                return without_suffix
        raise FileNotFoundError(written)

    def _folder(self, written: str, table: Path, start: Path) -> Path | None:
        if (written, start) not in self._folders:
            try:
                found = self._ledger.find(written, table, start)
            except FileNotFoundError:
                found = None
            self._folders[written, start] = found if found and found.is_dir() else None
        return self._folders[written, start]
