"""Draws users' text on pictures. Pillow's own font has little more than ASCII, so other fonts fill in."""

import itertools
import unicodedata
from collections.abc import Iterator
from functools import cache, lru_cache
from pathlib import Path

from PIL import ImageDraw, ImageFont

type Font = ImageFont.FreeTypeFont

# Pillow looks for these in the system's font folders.
SYSTEM_FONTS = (
    *("segoeui.ttf", "YuGothR.ttc", "msyh.ttc", "malgun.ttf", "Nirmala.ttc", "seguisym.ttf"),  # Windows
    *("Helvetica.ttc", "Hiragino Sans GB.ttc", "AppleSDGothicNeo.ttc"),  # macOS
    *("DejaVuSans.ttf", "NotoSans-Regular.ttf", "NotoSansCJK-Regular.ttc"),  # Linux
)
_LAST_RESORT = Path(__file__).parent / "fonts/labels.woff"
_LAST_RESORT_GRID = 16  # pixels. It is drawn on this grid, and smaller sizes lose strokes.
_NO_CHARACTER = "\U0010ffff"  # which every font draws as its box
_MOST_CHARACTERS = 1000  # more than any line can hold


class Lettering:
    """Text of one size, in pixels."""

    def __init__(self, size: int) -> None:
        self.size = size

    def width(self, text: str) -> float:
        return sum(font.getlength(piece) for font, piece in self._pieces(text))

    def draw(self, canvas: ImageDraw.ImageDraw, left: float, top: float, text: str, colour: str) -> None:
        """One line."""
        baseline = top + _default_font(self.size).getmetrics()[0]
        for font, piece in self._pieces(text):
            canvas.text((round(left), baseline), piece, colour, font, anchor="ls")
            left += font.getlength(piece)

    def draw_centred(self, canvas: ImageDraw.ImageDraw, middle: float, top: float, text: str, colour: str) -> None:
        self.draw(canvas, middle - self.width(text) / 2, top, text, colour)

    def wrap(self, text: str, width: float, max_lines: int) -> list[str]:
        """Breaks text into lines, at spaces where there are any. What does not fit ends in "..."."""
        lines: list[str] = []
        line = ""
        for character in _printable(text)[:_MOST_CHARACTERS]:
            if line and self.width(line + character) > width:
                if len(lines) == max_lines - 1:
                    return [*lines, self._with_ellipsis(line, width)]
                finished, line = line.rsplit(" ", 1) if " " in line else (line, "")
                lines.append(finished)
            line += character
        return [*lines, line]

    def shorten(self, text: str, width: float) -> str:
        return self.wrap(text, width, max_lines=1)[0]

    def _with_ellipsis(self, line: str, width: float) -> str:
        while line and self.width(line + "...") > width:
            line = line[:-1]
        return line + "..."

    def _pieces(self, text: str) -> Iterator[tuple[Font, str]]:
        """A word keeps to one font if any has all its characters."""
        text = _printable(text)
        fonts: list[Font] = []
        for word in text.split(" "):
            shared = _font_with(frozenset(word), self.size)
            fonts += [shared or _font_for(character, self.size) for character in word]
            fonts.append(shared or _default_font(self.size))  # for the space after it
        for font, group in itertools.groupby(zip(fonts, text, strict=False), key=lambda pair: pair[0]):
            yield font, "".join(character for _, character in group)


def _printable(text: str) -> str:
    """Accents are joined to their letters, which macOS keeps apart in file names. Line breaks become spaces."""
    return "".join(" " if character.isspace() else character for character in unicodedata.normalize("NFC", text))


def _font_for(character: str, size: int) -> Font:
    return _font_with(frozenset(character), size) or _default_font(size)


@lru_cache(4096)
def _font_with(characters: frozenset[str], size: int) -> Font | None:
    return next((font for font in _fonts(size) if all(_has(font, character) for character in characters)), None)


def _fonts(size: int) -> Iterator[Font]:
    """The best first. Each is only opened when those before it will not do."""
    yield _default_font(size)
    yield from filter(None, (_system_font(name, size) for name in SYSTEM_FONTS))
    yield _last_resort(size)


@lru_cache(65536)
def _has(font: Font, character: str) -> bool:
    return bytes(font.getmask(character)) != bytes(font.getmask(_NO_CHARACTER))


@cache
def _default_font(size: int) -> Font:
    font = ImageFont.load_default(size)
    assert isinstance(font, ImageFont.FreeTypeFont)
    return font


@cache
def _system_font(name: str, size: int) -> Font | None:
    try:
        return ImageFont.truetype(name, size)
    except OSError:
        return None


@cache
def _last_resort(size: int) -> Font:
    # As bytes, since FreeType on Windows cannot open every path.
    with _LAST_RESORT.open("rb") as file:
        return ImageFont.truetype(file, max(size, _LAST_RESORT_GRID))
