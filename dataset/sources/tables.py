"""Parses JSON Lines and CSV tables of captions: Hugging Face's metadata files, and musubi-tuner's lists."""

import csv
import io
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from .. import limits
from .text import read_text

SUFFIXES = (".jsonl", ".csv")
# The names that a column may have. If a row has several, the first that is filled in counts.
_FILE_COLUMNS = ("file_name", "filename", "image_path", "video_path", "image", "video", "file", "path")
_CAPTION_COLUMNS = ("text", "caption", "prompt")
_CONTROL_COLUMN = re.compile(r"control_path(_\d+)?|conditioning_image")
_CSV_SEPARATORS = ",;\t|"
_HEADER_SEARCH_LINES = 50  # a spreadsheet may have a title and blank rows above its header

type _Cells = Mapping[str, object]  # one row, by column name


@dataclass(frozen=True, slots=True)
class Row:
    """One row of a table, with its paths as they are written."""

    where: str  # the table and the line, for messages
    file: str
    caption: str
    controls: tuple[str, ...]


def read_rows(path: Path) -> list[Row]:
    """Raises ValueError, with the line at fault, for anything that could be read in more than one way."""
    text = read_text(path, limits.TABLE_BYTES)
    parse = _parse_csv if path.suffix.lower() == ".csv" else _parse_json_lines
    rows = []
    columns: set[str] = set()
    for line_number, cells in parse(path, text):
        rows.append(_row(cells, where=f"{path}, line {line_number}"))
        columns.update(cells)

    has_content = any(column in _CAPTION_COLUMNS or _CONTROL_COLUMN.fullmatch(column) for column in columns)
    if rows and not has_content:
        raise ValueError(f"{path} has no column named text, caption or prompt, only {', '.join(sorted(columns))}.")
    return rows


def _row(cells: _Cells, where: str) -> Row:
    file = _first_filled(cells, _FILE_COLUMNS, where).strip()
    caption = _first_filled(cells, _CAPTION_COLUMNS, where)
    control_columns = [column for column in cells if _CONTROL_COLUMN.fullmatch(column)]
    control_columns.sort(key=lambda column: (len(column), column))  # control_path_2 before control_path_10
    controls = tuple(_require_text(cells[column], where) for column in control_columns if cells[column])
    if not file:
        raise ValueError(f"{where} has no file_name.")
    return Row(where, file, caption, controls)


def _first_filled(cells: _Cells, columns: Sequence[str], where: str) -> str:
    for column in columns:
        if cells.get(column):
            return _require_text(cells[column], where)
    return ""


def _require_text(cell: object, where: str) -> str:
    if not isinstance(cell, str):
        raise ValueError(f'{where}: the file name and the caption should each be one text in "quotes".')
    return cell


def _column_name(heading: str) -> str:
    """A heading such as "File Name" as "file_name"."""
    return re.sub(r"[\s-]+", "_", heading.strip().lower())


def _parse_json_lines(path: Path, text: str) -> Iterator[tuple[int, _Cells]]:
    """Each row, with its line number."""
    for line_number, line in enumerate(io.StringIO(text, newline=None), 1):
        line = line.strip(" \t\n\ufeff\x1a")  # concatenated files keep their byte-order and end-of-file marks
        if not line:
            continue
        try:
            row = json.loads(line)
        except json.JSONDecodeError as error:
            raise ValueError(
                f"{path}, line {line_number}, is not JSON: {error.msg} at column {error.colno}. Each line holds one "
                '{...} with straight "quotes", and paths are written with /.'
            ) from None
        if not isinstance(row, dict):
            raise ValueError(f"{path}, line {line_number}, should hold one {{...}} with a file_name and a text.")
        yield line_number, {_column_name(heading): value for heading, value in row.items()}


@dataclass(frozen=True)
class _Header:
    line_number: int
    separator: str
    columns: list[str]


def _parse_csv(path: Path, text: str) -> Iterator[tuple[int, _Cells]]:
    """Each row, with the number of its first line: a quoted cell may span several."""
    lines = io.StringIO(text.rstrip("\x1a"), newline="").readlines()
    header = _find_header(path, lines)
    for column in (*_FILE_COLUMNS, *_CAPTION_COLUMNS):
        if header.columns.count(column) > 1:
            raise ValueError(f"{path} has two columns named {column}. Rename or remove one.")

    width = len(header.columns)
    reader = csv.reader(lines[header.line_number :], delimiter=header.separator, skipinitialspace=True, strict=True)
    line_number = header.line_number + 1
    try:
        for cells in reader:
            if not _is_blank(cells[width:]):
                raise ValueError(
                    f"{path}, line {line_number}, has more cells than the header. "
                    f'Put "quotes" around a caption that holds a {header.separator!r}.'
                )
            repeats_header = [_column_name(cell) for cell in cells] == header.columns  # in concatenated files
            if not _is_blank(cells) and not repeats_header:
                padded = cells + [""] * width
                yield line_number, dict(zip(header.columns, padded, strict=False))
            line_number = header.line_number + reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"{path}, line {line_number}: {error}. Check the quotes there.") from None


def _find_header(path: Path, lines: Sequence[str]) -> _Header:
    """The first line that some separator splits into a file column and at least one other."""
    for line_number, line in enumerate(lines[:_HEADER_SEARCH_LINES], 1):
        for separator in _CSV_SEPARATORS:
            headings = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            columns = [_column_name(heading) for heading in headings]
            if len(columns) > 1 and any(column in _FILE_COLUMNS for column in columns):
                return _Header(line_number, separator, columns)
    raise ValueError(f"{path} has no header row. Its first row should name the columns file_name and text.")


def _is_blank(cells: Sequence[str]) -> bool:
    return not any(map(str.strip, cells))
