"""Makes dataset/fonts/labels.woff, the font of last resort for labels, from GNU Unifont.

    pip install fonttools
    python scripts/label_font.py unifont_jp.otf

The file in the repository is from version 15.0.01, as in Debian's package fonts-unifont.
"""

import sys
from contextlib import suppress
from pathlib import Path

from fontTools import subset

TARGET = Path(__file__).parents[1] / "dataset/fonts/labels.woff"
BLOCKS = {
    "Latin, Greek, Cyrillic, Armenian and Hebrew": range(0x20, 0x600),
    "Thai": range(0xE00, 0xE80),
    "Georgian": range(0x10A0, 0x1100),
    "more Latin and Greek, punctuation, currencies and arrows": range(0x1E00, 0x2200),
    "East Asian punctuation and kana": range(0x3000, 0x3100),
    "full and half widths": range(0xFF00, 0xFFF0),
}
# The common characters of Japanese, Korean, and simplified and traditional Chinese: by encoding, their first bytes.
NATIONAL_SETS = {
    "euc_jp": range(0xA1, 0xF5),
    "euc_kr": range(0xB0, 0xC9),
    "gb2312": range(0xB0, 0xD8),
    "big5": range(0xA4, 0xC7),
}


def code_points() -> set[int]:
    points = {point for block in BLOCKS.values() for point in block}
    for encoding, first_bytes in NATIONAL_SETS.items():
        for first in first_bytes:
            for second in range(0x40, 0xFF):
                with suppress(UnicodeDecodeError):
                    points.update(map(ord, bytes([first, second]).decode(encoding)))
    return points


def main() -> None:
    options = subset.Options(flavor="woff", notdef_outline=True, desubroutinize=True, name_IDs=["*"])
    font = subset.load_font(sys.argv[1], options)
    subsetter = subset.Subsetter(options)
    subsetter.populate(unicodes=code_points())
    subsetter.subset(font)
    subset.save_font(font, TARGET, options)


if __name__ == "__main__":
    main()
