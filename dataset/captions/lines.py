"""Finds the captions in a caption file's text, which may have several lines."""

import re
import unicodedata

from ..options import CaptionLines
from ..rules import CaptionRules

_LINE_BREAK = re.compile(r"\r\n|\r|\n")


def normalise(text: str) -> str:
    """One line with single spaces and composed accents."""
    return " ".join(_clean(text).split())


def clean_lines(text: str) -> list[str]:
    """All the lines, also the blank ones, with composed accents and no spaces at their ends."""
    return [line.rstrip() for line in _LINE_BREAK.split(_clean(text))]


def has_several_lines(text: str) -> bool:
    return bool(_LINE_BREAK.search(text.strip())) and len(_filled_lines(text)) > 1


def _filled_lines(text: str) -> list[str]:
    lines = map(normalise, _LINE_BREAK.split(text))
    return [line for line in lines if line]


def split_captions(text: str, lines: CaptionLines, rules: CaptionRules) -> list[str]:
    """The captions that training chooses from. None is empty. Raises ValueError for a faulty separator line."""
    if lines == "first":
        return _filled_lines(text)[:1]
    if lines == "each":
        return _filled_lines(text)
    if rules.keep_line_breaks:
        captions = [_with_line_breaks(block) for block in _blocks(text, rules.block_separator)]
    else:
        captions = [normalise(text)]
    return [caption for caption in captions if caption]


def _clean(text: str) -> str:
    """With composed accents, and without byte-order marks or DOS end-of-file marks."""
    return unicodedata.normalize("NFC", text).replace("\ufeff", "").replace("\x1a", "")


def _blocks(text: str, separator: str) -> list[list[str]]:
    """The lines between separator lines. A separator may be followed by a # comment."""
    blocks: list[list[str]] = [[]]
    for line in clean_lines(text):
        if separator and line.strip().startswith(separator):
            extra, _, _ = line.strip().removeprefix(separator).partition("#")
            if extra.strip():
                raise ValueError(f"only a # comment may follow {separator} on its line")
            blocks.append([])
        else:
            blocks[-1].append(line)
    return blocks


def _with_line_breaks(lines: list[str]) -> str:
    text = "\n".join(lines).strip()
    return text if "\n" in text else normalise(text)
