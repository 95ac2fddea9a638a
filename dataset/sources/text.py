"""Reads the text files of a dataset, and explains the usual ways in which one is saved wrongly."""

import json
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import charset_normalizer

_WESTERN = "cp1252"
# With more to choose from, short captions are misread.
_ENCODINGS = ["ascii", "utf_8", "utf_16", _WESTERN]
_REMEMBERED_BYTES = 2000


@dataclass(frozen=True, slots=True)
class Text:
    content: str
    is_western: bool  # Windows-1252, which a few words in another encoding can be taken for


def read_text(path: Path | str, max_bytes: int) -> Text:
    """`path` may be a string, since making a Path for each caption is slow."""
    with open(path, "rb") as file:  # noqa: PTH123
        content = file.read(max_bytes + 1)
    if len(content) > max_bytes:
        raise ValueError(f"{path} is larger than the limit of {max_bytes:,} bytes.")
    return decode_text(content, path)


def decode_text(content: bytes, path: Path | str) -> Text:
    """`path` names the file in an error."""
    text = _decode_short(content) if len(content) <= _REMEMBERED_BYTES else _decode(content)
    if text is None or "\0" in text.content:
        raise ValueError(
            f"{path} is not UTF-8 text. It is probably in the code page of another language. Save it again with the "
            'encoding "UTF-8" in Notepad, or as "CSV UTF-8" in Excel.'
        )
    if text.content.startswith("{\\rtf"):
        raise ValueError(f"{path} is rich text. In TextEdit choose Format > Make Plain Text, and save it again.")
    return text


def _decode(content: bytes) -> Text | None:
    decoded = charset_normalizer.from_bytes(content, cp_isolation=_ENCODINGS).best()
    return None if decoded is None else Text(str(decoded), decoded.encoding == _WESTERN)


_decode_short = lru_cache(30_000)(_decode)  # a folder is read again whenever it is queued or shown


def parse_json(text: str, where: str) -> object:
    """`where` names the file in an error."""
    try:
        return json.loads(text.rstrip("\x1a"))
    except (ValueError, RecursionError) as error:
        raise ValueError(
            f'{where} is not JSON: {error}. Use straight "quotes", and write paths with / instead of \\.'
        ) from None
