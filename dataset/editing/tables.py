"""Puts new captions into a table's text, and leaves its other rows as they are written."""

import csv
import io
import json
import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..captions.lines import normalise
from ..places import TableRow
from ..sources import ace_step
from ..sources.tables import (
    AROUND_JSON_LINE,
    CAPTION_COLUMNS,
    Cells,
    captions_in,
    cells_of,
    column_name,
    csv_rows,
    file_in,
    find_header,
)
from ..sources.text import parse_json

type Edits = Mapping[TableRow, TableRow]  # each row as it was read, and as it is to be


def edited(row: TableRow, text: str) -> TableRow:
    """The row whose caption reads as `text`. kohya's tags become part of the caption, unless they are all of it."""
    if row.is_list:
        captions = tuple(filter(None, map(normalise, text.split("\n"))))
        return TableRow(row.table, row.file, captions or ("",), is_list=bool(captions))
    if row.tags and not any(row.captions):
        return TableRow(row.table, row.file, row.captions, tags=text)
    return TableRow(row.table, row.file, (text,))


def with_captions(path: Path, text: str, edits: Edits) -> tuple[str, set[TableRow]]:
    """The new text, and the rows that were found in the old. Raises ValueError if it is no longer a table."""
    rewriter = _Rewriter(path, edits)
    rewrite = {".csv": rewriter.csv, ".json": rewriter.json}.get(path.suffix.lower(), rewriter.json_lines)
    return rewrite(text), rewriter.found


class _Rewriter:
    def __init__(self, path: Path, edits: Edits) -> None:
        self.found: set[TableRow] = set()
        self._path = path
        self._edits = edits
        self._rows_by_file = defaultdict(list)
        for row in edits:
            self._rows_by_file[row.file].append(row)

    def csv(self, text: str) -> str:
        body = text.rstrip("\x1a")
        lines = io.StringIO(body, newline="").readlines()
        header = find_header(self._path, lines)
        for span, cells in reversed(list(csv_rows(self._path, lines, header))):
            new_cells = self._new_cells(dict(zip(header.columns, cells, strict=False)))
            if new_cells:
                for column, value in new_cells.items():
                    cells[header.columns.index(column)] = str(value)
                line = io.StringIO()
                csv.writer(line, delimiter=header.separator).writerow(cells)
                lines[span] = [line.getvalue().removesuffix("\r\n") + _ending(lines[span][-1])]
        return "".join(lines) + text[len(body) :]

    def json_lines(self, text: str) -> str:
        lines = io.StringIO(text, newline="").readlines()
        for index, line in enumerate(lines):
            written = line.strip(AROUND_JSON_LINE)
            row = parse_json(written, f"{self._path}, line {index + 1},") if written else None
            if isinstance(row, dict) and self._update(row, cells_of(row)):
                lines[index] = line.replace(written, json.dumps(row, ensure_ascii=text.isascii()))
        return "".join(lines)

    def json(self, text: str) -> str:
        document: Any = parse_json(text, str(self._path))
        if ace_step.is_dataset(document):
            self._ace_step(document)
        elif isinstance(document, dict) and "" in self._rows_by_file:  # it describes one song
            self._update(document, {**cells_of(document), "file_name": " "})
        elif isinstance(document, dict):
            self._by_file_name(document)
        if not self.found:
            return text
        indent = re.search(r"\n([ \t]*)\S", text)
        dumped = json.dumps(document, ensure_ascii=text.isascii(), indent=indent[1] if indent else None)
        return dumped.replace("\n", "\r\n" if "\r\n" in text else "\n") + _ending(text)

    def _by_file_name(self, document: dict[str, Any]) -> None:
        for file, entry in document.items():
            if isinstance(entry, dict):
                self._update(entry, {**cells_of(entry), "file_name": file})
            else:
                document[file] = self._new_cells({"file_name": file, "caption": entry}).get("caption", entry)

    def _ace_step(self, document: Any) -> None:
        for index, (_, row) in enumerate(list(ace_step.rows(self._path, document))):
            new_cells = self._new_cells(cells_of(row))
            if new_cells:
                ace_step.set_caption(self._path, document, index, str(new_cells["caption"]))

    def _update(self, row: dict[str, object], cells: Cells) -> bool:
        """Changes a JSON object under its own spelling of each key. False if it is not among the edits."""
        new_cells = self._new_cells(cells)
        headings = {column_name(heading): heading for heading in row}
        row.update({headings.get(column, column): value for column, value in new_cells.items()})
        return bool(new_cells)

    def _new_cells(self, cells: Cells) -> dict[str, object]:
        """By their columns. Empty if the row is not among the edits."""
        for row in self._rows_by_file.get(file_in(cells), ()):
            if captions_in(cells, str(self._path)) == row.captions and row.tags in ("", cells.get("tags")):
                self.found.add(row)
                return _cells_for(row, self._edits[row], cells)
        return {}


def _cells_for(old: TableRow, new: TableRow, cells: Cells) -> dict[str, object]:
    if new.tags:
        return {"tags": new.tags}
    present = [column for column in CAPTION_COLUMNS if column in cells] or ["caption"]
    filled = [column for column in present if cells.get(column)] or present[:1]
    caption = list(new.captions) if new.is_list else new.captions[0]
    # The first filled column counts, so once it is blank the next would.
    new_cells: dict[str, object] = dict.fromkeys(filled[:1] if caption else filled, caption)
    return new_cells | {"tags": ""} if old.tags else new_cells


def _ending(text: str) -> str:
    return text[len(text.rstrip("\r\n")) :]
