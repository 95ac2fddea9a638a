"""Reads captions from JSON Lines and CSV files: Hugging Face's metadata, and musubi-tuner's lists."""

import csv
import io
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .. import limits
from .text import read_text

SUFFIXES = (".jsonl", ".csv")
_FILE = ("file_name", "filename", "image_path", "video_path", "image", "video", "file", "path")
_CAPTION = ("text", "caption", "prompt")
_CONTROL = re.compile(r"control_path(_\d+)?|conditioning_image")

Cells = Iterator[tuple[int, dict[str, Any]]]  # with their line numbers


@dataclass(frozen=True, slots=True)
class Row:
    where: str
    file: str
    caption: str
    controls: tuple[str, ...]


def _key(heading: str) -> str:
    return re.sub(r"[\s-]+", "_", heading.strip().lower())


def _json_cells(path: Path, text: str) -> Cells:
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        if line := line.strip(" \t\n\ufeff\x1a"):  # files joined end to end keep their marks
            try:
                row = json.loads(line)
            except json.JSONDecodeError as error:
                raise ValueError(
                    f"{path}, line {number}, is not JSON: {error.msg} at column {error.colno}. Each line holds one "
                    '{...} with straight "quotes", and paths are written with /.'
                ) from None
            if not isinstance(row, dict):
                raise ValueError(f"{path}, line {number}, should hold one {{...}} with a file_name and a text.")
            yield number, {_key(key): value for key, value in row.items()}


def _csv_cells(path: Path, text: str) -> Cells:
    """The header is the first row with a file column, under whichever separator shows one."""
    lines = io.StringIO(text.rstrip("\x1a"), newline="").readlines()
    for start, line in enumerate(lines[:50]):
        for separator in ",;\t|":
            header = [_key(cell) for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]
            if any(name in header for name in _FILE) and len(header) > 1:
                yield from _csv_body(path, header, lines, start + 1, separator)
                return
    raise ValueError(f"{path} has no header row. Its first row should name the columns file_name and text.")


def _csv_body(path: Path, header: list[str], lines: list[str], start: int, separator: str) -> Cells:
    for name in {*_FILE, *_CAPTION}:
        if header.count(name) > 1:
            raise ValueError(f"{path} has two columns named {name}. Rename or remove one.")
    reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True, strict=True)
    number = start + 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells[len(header) :]):
                raise ValueError(
                    f"{path}, line {number}, has more cells than the header. "
                    f'Put "quotes" around a caption that holds a {separator!r}.'
                )
            if any(map(str.strip, cells)) and list(map(_key, cells)) != header:
                yield number, dict(zip(header, cells + [""] * len(header), strict=False))
            number = start + reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"{path}, line {number}: {error}. Check the quotes there.") from None


def read_rows(path: Path) -> list[Row]:
    text = read_text(path, limits.TABLE_BYTES)
    rows = []
    columns: set[str] = set()
    for number, cells in (_csv_cells if path.suffix.lower() == ".csv" else _json_cells)(path, text):
        where = f"{path}, line {number}"
        columns.update(cells)
        file, caption = (next((cells[key] for key in keys if cells.get(key)), "") for keys in (_FILE, _CAPTION))
        control_keys = sorted(filter(_CONTROL.fullmatch, cells), key=lambda key: (len(key), key))
        controls = tuple(cells[key] for key in control_keys if cells[key])
        if not all(isinstance(value, str) for value in (file, caption, *controls)):
            raise ValueError(f'{where}: the file name and the caption should each be one text in "quotes".')
        if not file.strip():
            raise ValueError(f"{where} has no file_name.")
        rows.append(Row(where, file.strip(), caption, controls))
    if rows and not any(key in _CAPTION or _CONTROL.fullmatch(key) for key in columns):
        raise ValueError(f"{path} has no column named text, caption or prompt, only {', '.join(sorted(columns))}.")
    return rows
