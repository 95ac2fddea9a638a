"""Reads the text files of a dataset, and explains the usual ways in which one is saved wrongly."""

import json
from dataclasses import dataclass
from pathlib import Path

import charset_normalizer

_WESTERN = "cp1252"
# With more to choose from, short captions are misread.
_ENCODINGS = ["ascii", "utf_8", "utf_16", _WESTERN]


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
    decoded = charset_normalizer.from_bytes(content, cp_isolation=_ENCODINGS).best()
    if decoded is None or "\0" in str(decoded):
        raise ValueError(
            f"{path} is not UTF-8 text. It is probably in the code page of another language. Save it again with the "
            'encoding "UTF-8" in Notepad, or as "CSV UTF-8" in Excel.'
        )
    if str(decoded).startswith("{\\rtf"):
        raise ValueError(f"{path} is rich text. In TextEdit choose Format > Make Plain Text, and save it again.")
    return Text(str(decoded), decoded.encoding == _WESTERN)


def parse_json(text: str, where: str) -> object:
    """`where` names the file in an error."""
    try:
        return json.loads(text.rstrip("\x1a"))
    except (ValueError, RecursionError) as error:
        raise ValueError(
            f'{where} is not JSON: {error}. Use straight "quotes", and write paths with / instead of \\.'
        ) from None
