"""Parses tables of captions: Hugging Face's CSV and JSON Lines, musubi-tuner's lists, and JSON by file name."""

import csv
import io
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from .. import limits
from ..captions.songs import FIELDS
from ..media import audio
from . import ace_step
from .listing import is_media, split_name
from .text import parse_json

# The names that a column may have. If a row has several, the first that is filled in counts.
_AUDIO_COLUMNS = ("audio_path", "audio")  # beside a video, its soundtrack
_FILE_COLUMNS = ("file_name", "filename", "image_path", "video_path", "image", "video", "file", "path", *_AUDIO_COLUMNS)
CAPTION_COLUMNS = ("text", "caption", "prompt")
_CONTROL_COLUMN = re.compile(r"control_path(_\d+)?|conditioning_image")
_SIZE_COLUMNS = ("", "width", "height", "image_size", "train_resolution")  # Graft measures each picture itself
_HALF_A_CHARACTER = re.compile("[\ud800-\udfff]")
AROUND_JSON_LINE = " \t\r\n\ufeff\x1a"  # concatenated files keep their byte-order and end-of-file marks
_CSV_SEPARATORS = ",;\t|"
_LONGEST_HEADER = 100_000  # characters, under the csv module's limit for a cell
_HEADER_SEARCH_LINES = 50  # a spreadsheet may have a title and blank rows above its header

type Cells = Mapping[str, object]  # one row, by column name


class NoCaptions(ValueError):
    """The file is a table of something else, such as labels."""

    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(f"{path} has {reason}.")
        self.reason = f"it has {reason}"


@dataclass(frozen=True, slots=True)
class Row:
    """One row of a table, with its paths as they are written."""

    where: str  # the table and the line, for messages
    file: str
    captions: tuple[str, ...]  # several if the cell is a list
    tags: str  # kohya's, which follow each caption
    controls: tuple[str, ...]
    song: tuple[tuple[str, str], ...] = ()  # of an audio file: fields of `Song`, and what is written for each
    soundtrack: str = ""  # of a video
    is_list: bool = False
    has_caption_cell: bool = True  # even a blank one

    @property
    def is_filled(self) -> bool:
        """Whether it gives a caption."""
        return bool(self.tags) or any(map(str.strip, self.captions))


@dataclass(frozen=True)
class Table:
    rows: list[Row]
    unused_columns: list[str]


def parse_table(path: Path, text: str, with_tags: bool) -> Table:
    """Raises ValueError, with the line at fault, for anything that could be read in more than one way."""
    parse = {".csv": _parse_csv, ".json": _parse_json_object}.get(path.suffix.lower(), _parse_json_lines)
    records = list(parse(path, text))
    columns = {column for _, cells in records for column in cells}
    content = {column for column in columns if column in CAPTION_COLUMNS or _CONTROL_COLUMN.fullmatch(column)}
    if with_tags:
        content |= columns & {"tags"}
    if any(_is_audio(_first_filled(cells, _FILE_COLUMNS)) for _, cells in records):
        content |= columns & FIELDS.keys()
    if records and not content:
        raise NoCaptions(path, f"no column named text, caption or prompt, only {', '.join(sorted(columns))}")

    if records and columns.isdisjoint(_FILE_COLUMNS):
        raise NoCaptions(path, "no column named file_name")

    rows = [_row(cells, f"{path}, {place}", with_tags) for place, cells in records]
    return Table(rows, sorted(columns - content - {*_FILE_COLUMNS, *_SIZE_COLUMNS}))


def annotation_row(document: object, where: str) -> tuple[Row, list[str]] | None:
    """ACE-Step 1.5's song.json as a row, and the keys that are not used. None if it says nothing about a song."""
    cells = cells_of(document) if isinstance(document, dict) else {}
    unused = sorted(cells.keys() - {*CAPTION_COLUMNS, *FIELDS})
    if len(unused) == len(cells):
        return None
    is_list = isinstance(_first_filled(cells, CAPTION_COLUMNS), list)
    return Row(where, "", captions_in(cells, where), "", (), _song(cells, where), is_list=is_list), unused


def file_in(cells: Cells) -> str:
    """Empty if the row names none."""
    cell = _first_filled(cells, _FILE_COLUMNS)
    return cell.strip() if isinstance(cell, str) else ""


def _row(cells: Cells, where: str, with_tags: bool) -> Row:
    file = _require_text(_first_filled(cells, _FILE_COLUMNS), where).strip()
    if not file:
        raise ValueError(f"{where} has no file_name.")
    captions = captions_in(cells, where)
    tags = _require_text(_first_filled(cells, ["tags"]), where) if with_tags else ""
    control_columns = [column for column in cells if _CONTROL_COLUMN.fullmatch(column)]
    control_columns.sort(key=lambda column: (len(column), column))  # control_path_2 before control_path_10
    controls = tuple(_require_text(cells[column], where) for column in control_columns if cells[column])
    is_audio = _is_audio(file)
    soundtrack = _first_filled(cells, _AUDIO_COLUMNS)
    return Row(
        where,
        file,
        captions,
        tags,
        controls,
        song=_song(cells, where) if is_audio else (),
        soundtrack=soundtrack if isinstance(soundtrack, str) and not is_audio else "",
        is_list=isinstance(_first_filled(cells, CAPTION_COLUMNS), list),
        has_caption_cell=any(column in cells for column in CAPTION_COLUMNS),
    )


def captions_in(cells: Cells, where: str) -> tuple[str, ...]:
    cell = _first_filled(cells, CAPTION_COLUMNS)
    return tuple(_require_text(caption, where) for caption in (cell if isinstance(cell, list) else [cell]))


def _song(cells: Cells, where: str) -> tuple[tuple[str, str], ...]:
    written: dict[str, str] = {}
    for column, field in FIELDS.items():
        cell = cells.get(column)
        if not cell:
            continue
        if field == "lyrics" and not isinstance(cell, str):
            raise ValueError(f'{where}: lyrics should be one text in "quotes", with \\n between its lines.')
        written.setdefault(field, _require_text(str(cell), where))
    return tuple(written.items())


def _is_audio(file: object) -> bool:
    return isinstance(file, str) and split_name(file.strip())[1] in audio.SUFFIXES


def _first_filled(cells: Cells, columns: Sequence[str]) -> object:
    for column in columns:
        if cells.get(column):
            return cells[column]
    return ""


def _require_text(cell: object, where: str) -> str:
    if not isinstance(cell, str):
        raise ValueError(f'{where}: the file name and the caption should each be text in "quotes".')
    if len(cell) > limits.CAPTION_BYTES:
        raise ValueError(f"{where} has a text that is longer than the limit of {limits.CAPTION_BYTES:,} characters.")
    if _HALF_A_CHARACTER.search(cell):
        raise ValueError(f"{where} has a \\u escape that is only half of a character.")
    return cell


def column_name(heading: str) -> str:
    """A heading such as "File Name" as "file_name"."""
    return re.sub(r"[\s-]+", "_", heading.strip().lower())


def cells_of(row: dict[str, object]) -> Cells:
    return {column_name(heading): value for heading, value in row.items()}


def _parse_json_lines(path: Path, text: str) -> Iterator[tuple[str, Cells]]:
    """Each row, with its place in the file."""
    for line_number, line in enumerate(io.StringIO(text, newline=None), 1):
        line = line.strip(AROUND_JSON_LINE)
        if not line:
            continue
        row = parse_json(line, f"{path}, line {line_number},")
        if not isinstance(row, dict):
            raise ValueError(f"{path}, line {line_number}, should hold one {{...}} with a file_name and a text.")
        yield f"line {line_number}", cells_of(row)


def _parse_json_object(path: Path, text: str) -> Iterator[tuple[str, Cells]]:
    """kohya's and ai-toolkit's {"a.png": {"caption": "..."}}, and diffusion-pipe's {"a.png": ["...", "..."]}."""
    document = parse_json(text, str(path))
    if ace_step.is_dataset(document):
        yield from ace_step.rows(path, document)
        return
    if not isinstance(document, dict) or not any(map(_is_entry, document, document.values())):
        raise NoCaptions(path, "no {...} with a caption for each file name")
    for file, entry in document.items():
        cells = cells_of(entry) if isinstance(entry, dict) else {"caption": entry}
        yield f"at {file[:100]!r}", {**cells, "file_name": file}


def _is_entry(key: str, value: object) -> bool:
    """Whether a JSON object's member is a picture with its captions. kohya's keys may have no suffix."""
    if isinstance(value, dict):
        return not {*CAPTION_COLUMNS, "tags"}.isdisjoint(value)
    return (is_media(split_name(key)[1]) or _is_audio(key)) and isinstance(value, str | list)


@dataclass(frozen=True)
class Header:
    line_number: int
    separator: str
    columns: list[str]


def _parse_csv(path: Path, text: str) -> Iterator[tuple[str, Cells]]:
    """Each row, with the number of its first line: a quoted cell may span several."""
    lines = io.StringIO(text.rstrip("\x1a"), newline="").readlines()
    header = find_header(path, lines)
    for column in (*_FILE_COLUMNS, *CAPTION_COLUMNS, "lyrics"):
        if header.columns.count(column) > 1:
            raise ValueError(f"{path} has two columns named {column}. Rename or remove one.")

    for span, cells in csv_rows(path, lines, header):
        yield f"line {span.start + 1}", dict(zip(header.columns, cells, strict=False))


def csv_rows(path: Path, lines: Sequence[str], header: Header) -> Iterator[tuple[slice, list[str]]]:
    """The lines that each row takes up, and its cells, of which there is one for each column at least."""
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
            repeats_header = [column_name(cell) for cell in cells] == header.columns  # in concatenated files
            end = header.line_number + reader.line_num
            if not _is_blank(cells) and not repeats_header:
                yield slice(line_number - 1, end), cells + [""] * (width - len(cells))
            line_number = end + 1
    except csv.Error as error:
        raise ValueError(f"{path}, line {line_number}: {error}. Check the quotes there.") from None


def find_header(path: Path, lines: Sequence[str]) -> Header:
    """The first line that some separator splits into a file column and at least one other."""
    for line_number, line in enumerate(lines[:_HEADER_SEARCH_LINES], 1):
        for separator in _CSV_SEPARATORS:
            headings = next(csv.reader([line[:_LONGEST_HEADER]], delimiter=separator, skipinitialspace=True), [])
            columns = [column_name(heading) for heading in headings]
            if len(columns) > 1 and any(column in _FILE_COLUMNS for column in columns):
                return Header(line_number, separator, columns)
    raise NoCaptions(path, "no header row that names the columns file_name and text")


def _is_blank(cells: Sequence[str]) -> bool:
    return not any(map(str.strip, cells))
