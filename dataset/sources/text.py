"""Reads the text files of a dataset, and explains the usual ways in which one is saved wrongly."""

from pathlib import Path


def read_text(path: Path | str, max_bytes: int) -> str:
    """The content of a UTF-8 file. `path` may be a string, since making a Path for each caption is slow."""
    with open(path, "rb") as file:  # noqa: PTH123
        content = file.read(max_bytes + 1)
    if len(content) > max_bytes:
        raise ValueError(f"{path} is larger than the limit of {max_bytes:,} bytes.")
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise _not_utf8(path, content, error.start) from None
    if "\0" in text:  # UTF-16 without a byte-order mark can decode as UTF-8
        raise _not_utf8(path, content, content.index(0))
    if text.startswith("{\\rtf"):
        raise ValueError(f"{path} is rich text. In TextEdit choose Format > Make Plain Text, and save it again.")
    return text


def _not_utf8(path: Path | str, content: bytes, position: int) -> ValueError:
    line = content.count(b"\n", 0, position) + 1
    return ValueError(
        f"{path} is not UTF-8 text (line {line}); it is probably ANSI or UTF-16. Save it again with the "
        'encoding "UTF-8" in Notepad, or as "CSV UTF-8" in Excel.'
    )
