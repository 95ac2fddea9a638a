"""A template's picture in the Templates dialog: its title, on the colour of its section."""

from PIL import Image, ImageDraw, ImageFont
from template_graphs import SECTIONS

_SIDE = 320
_MARGIN = 20
_COLOURS = {"Pictures": "#2f5d8a", "Edits": "#2d6e5b", "Video": "#6b4585", "Sound": "#8f4f2a", "Tools": "#444b59"}


def thumbnail(title: str) -> Image.Image:
    section = next(name for name, templates in SECTIONS.items() if title in templates)
    card = Image.new("RGB", (_SIDE, _SIDE), _COLOURS[section])
    heading, _, rest = title.partition(" - ")
    _write(card, heading, baseline=155, largest_size=52)
    _write(card, rest or "start here", baseline=200, largest_size=24)
    return card


def _write(card: Image.Image, text: str, baseline: int, largest_size: int) -> None:
    fonts = map(ImageFont.load_default, range(largest_size, 0, -1))
    font = next(font for font in fonts if font.getlength(text) <= _SIDE - 2 * _MARGIN)
    ImageDraw.Draw(card).text((_SIDE / 2, baseline), text, "white", font, "ms")
