"""Reads the text files of a dataset."""

from pathlib import Path


def read_text(path: Path | str, limit: int) -> str:
    with open(path, "rb") as file:  # noqa: PTH123  (thousands of captions: no Path for each)
        content = file.read(limit + 1)
    if len(content) > limit:
        raise ValueError(f"{path} is larger than the limit of {limit:,} bytes.")
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise _not_utf8(path, content, error.start) from None
    if "\0" in text:  # UTF-16 without its mark passes for UTF-8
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
