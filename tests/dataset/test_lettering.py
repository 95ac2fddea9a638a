"""Labels in any script are text, and not boxes."""

import itertools
import unicodedata

import pytest
import torch
from PIL import Image, ImageDraw

from graft.dataset import lettering
from graft.dataset.items import Dataset, Item
from graft.dataset.lettering import Lettering
from graft.dataset.media.cuts import Geometry
from graft.dataset.options import Options
from graft.dataset.sheet import preview
from graft.sampling.grid import Row, draw_grid

# Pillow's own font draws both of each pair as the same boxes.
PAIRS = [("Zoë", "Zoé"), ("猫の写真", "犬と散歩"), ("кошка", "мышка"), ("고양이", "강아지"), ("这们", "這們")]


@pytest.fixture(params=["system fonts", "no system font"], autouse=True)
def fonts(request, monkeypatch):
    if request.param == "no system font":
        monkeypatch.setattr(lettering, "SYSTEM_FONTS", ())
    lettering._font_with.cache_clear()


def drawn(text):
    picture = Image.new("L", (200, 30))
    Lettering(13).draw(ImageDraw.Draw(picture), 2, 4, text, "white")
    return picture.tobytes()


def test_every_character_has_a_shape_of_its_own():
    characters = {*"".join(itertools.chain(*PAIRS)), "\U0010fffd"}  # the last is a box
    assert len({drawn(character) for character in characters}) == len(characters)
    assert drawn(unicodedata.normalize("NFD", "Zoë が")) == drawn("Zoë が")


@pytest.mark.parametrize("pair", PAIRS)
def test_a_grid_and_a_sheet_tell_such_labels_apart(pair, tmp_path):
    tile = Image.new("RGB", (64, 64))

    def sheet(name, caption):
        item = Item(f"{name}.png", torch.zeros(64, 64, 3), (caption,), Options())
        return preview(Dataset((item,)), Geometry(8), None, tmp_path, 1, lambda *_: None)[0]

    for picture in (
        lambda text: draw_grid(text, ["a"], [Row("a", "", [tile])]),
        lambda text: draw_grid("a", ["a"], [Row(text, "", [tile])]),
        lambda text: sheet(text, "a"),
        lambda text: sheet("a", text),
    ):
        assert picture(pair[0]).tobytes() != picture(pair[1]).tobytes()


@pytest.mark.parametrize("text", ["猫" * 200, "кошка на крыше " * 40, "a\ncat " * 80])
def test_long_text_stays_within_its_lines(text):
    letters = Lettering(13)
    lines = letters.wrap(text, 256, max_lines=3)
    assert len(lines) == 3
    assert lines[-1].endswith("...")
    assert all(180 < letters.width(line) <= 256 for line in lines)
