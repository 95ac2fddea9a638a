"""Makes a dropped table true for the dataset that it lands in: its files' new names, and the rows that were there."""

import csv
import io
import json
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from ..sources import ace_step
from ..sources.listing import fold
from ..sources.tables import (
    AROUND_JSON_LINE,
    cells_of,
    column_name,
    csv_rows,
    file_in,
    find_header,
    parse_table,
)
from ..sources.text import decode_text, parse_json

TABLE_SUFFIXES = (".csv", ".jsonl", ".json")

type _Row = dict[str, Any]
type Rename = Callable[[str], str]  # from a path in a table to the one that names the same file now


def with_new_names(path: Path, content: bytes, rename: Rename) -> bytes:
    """The very same bytes, unless it is a table of captions that names a file which has been renamed."""
    table = _read(path, content)
    if table is None:
        return content
    renamed = [{column: _cell(column, value, rename) for column, value in row.items()} for row in table.rows]
    return content if renamed == table.rows else table.to_bytes(renamed)


def with_old_rows(path: Path, content: bytes, old_content: bytes) -> bytes:
    """A table that replaces another keeps the old rows of the files that it does not name."""
    table = _read(path, content)
    old_table = _read(path, old_content)
    if table is None or old_table is None or type(table) is not type(old_table):
        return content
    old = _by_file(old_table.rows)
    new = _by_file(table.rows)
    if old.keys() <= new.keys():
        return content
    merged = old | new
    return old_content if merged == old else table.to_bytes([row for rows in merged.values() for row in rows])


class _Csv:
    def __init__(self, path: Path, text: str) -> None:
        lines = io.StringIO(text.rstrip("\x1a"), newline="").readlines()
        self._header = find_header(path, lines)
        cells = (zip(self._header.columns, row, strict=False) for _, row in csv_rows(path, lines, self._header))
        self.rows: list[_Row] = [{column: cell for column, cell in row if cell} for row in cells]

    def to_bytes(self, rows: Sequence[_Row]) -> bytes:
        columns = dict.fromkeys([*self._header.columns, *(column for row in rows for column in row)])
        text = io.StringIO()
        writer = csv.DictWriter(text, columns, delimiter=self._header.separator)
        writer.writeheader()
        writer.writerows(rows)
        return text.getvalue().encode("ascii" if text.getvalue().isascii() else "utf-8-sig")


class _JsonLines:
    def __init__(self, text: str) -> None:
        lines = (line.strip(AROUND_JSON_LINE) for line in io.StringIO(text, newline=None))
        self.rows: list[_Row] = [json.loads(line) for line in lines if line]

    def to_bytes(self, rows: Sequence[_Row]) -> bytes:
        return "".join(f"{json.dumps(row)}\n" for row in rows).encode()


class _JsonByName:
    """Such as {"a.png": ["a cat"]}."""

    def __init__(self, document: Any) -> None:
        self.rows: list[_Row] = [{"file_name": name, "caption": entry} for name, entry in document.items()]

    def to_bytes(self, rows: Sequence[_Row]) -> bytes:
        return json.dumps({row["file_name"]: row["caption"] for row in rows}, indent=2).encode()


class _AceStepSamples:
    def __init__(self, document: Any) -> None:
        self._document = document if isinstance(document, dict) else {"samples": document}
        self.rows: list[_Row] = self._document["samples"]

    def to_bytes(self, rows: Sequence[_Row]) -> bytes:
        return json.dumps(self._document | {"samples": rows}, indent=2).encode()


def _read(path: Path, content: bytes) -> _Csv | _JsonLines | _JsonByName | _AceStepSamples | None:
    """None if it is no table of captions. If it was meant to be one, Load Dataset says what is wrong with it."""
    try:
        text = decode_text(content, path).content
        parse_table(path, text, with_tags=True)
    except ValueError:
        return None
    if path.suffix.lower() == ".csv":
        return _Csv(path, text)
    if path.suffix.lower() == ".jsonl":
        return _JsonLines(text)
    document = parse_json(text, str(path))
    return _AceStepSamples(document) if ace_step.is_dataset(document) else _JsonByName(document)


def _cell(column: str, value: object, rename: Rename) -> object:
    """Only a column of files is renamed, since a caption or a label may well be "cat" for cat.jpg."""
    name = column_name(column)
    if not isinstance(value, str):
        return value
    is_file = bool(file_in({name: value})) or name.startswith(("control_path", "conditioning_image"))
    return rename(value) if is_file else value


def _by_file(rows: Sequence[_Row]) -> dict[str, list[_Row]]:
    by_file = defaultdict(list)
    for row in rows:
        by_file[fold(file_in(cells_of(row))).replace("\\", "/").removeprefix("./")].append(row)
    return dict(by_file)
