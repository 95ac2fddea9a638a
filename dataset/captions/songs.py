"""Reads what is said about a song, in a caption's text or in named fields: its lyrics, tempo, key and language."""

import re
import reprlib
from collections.abc import Callable, Mapping
from itertools import dropwhile
from typing import Any

from ..given import Song
from .lines import clean_lines

# Each name that a table's column, a JSON key or a tag may have, and its field of `Song`.
FIELDS = {
    "lyrics": "lyrics",
    "bpm": "bpm",
    "keyscale": "keyscale",
    "key_scale": "keyscale",
    "key": "keyscale",
    "timesignature": "time_signature",
    "time_signature": "time_signature",
    "language": "language",
}

_TAG_NAMES = "caption|lyrics|bpm|keyscale|timesignature|duration|language"
_TAG = re.compile(rf"<(/?)({_TAG_NAMES})>", re.IGNORECASE)
_SECTION = re.compile(
    r"\[(lyrics|intro|verse|pre-? ?chorus|chorus|hook|refrain|bridge|interlude|outro|instrumental|inst)\b[^\]]*\]",
    re.IGNORECASE,
)
_UNKNOWN = ("", "0", "n/a", "nan", "none", "null", "unknown", "instrumental")
_BPM = re.compile(r"(\d{1,3}([.,]\d+)?) ?(bpm)?", re.IGNORECASE)
_BPM_RANGE = range(10, 301)  # as in ComfyUI's node
_KEY = re.compile(r"([A-Ga-g])[\s-]?(#|♯|b|♭|(?i:sharp|flat)|)[\s-]?((?i:major|maj|minor|min|m|))")
_ACCIDENTALS = {"♯": "#", "sharp": "#", "♭": "b", "flat": "b"}
_TIME_SIGNATURE = re.compile(r"([1-9]\d?)([.,]0+| ?/ ?(2|4|8|16))?")
_LANGUAGE = re.compile(r"([a-z]{2,3})([-_][a-z]{2,4})?")


def split_text(text: str) -> tuple[str, dict[str, str]]:
    """The caption in a caption file's text, and the fields that follow it. Raises ValueError for a stray tag."""
    if _TAG.search(text):
        return _split_tagged(text)
    lines = clean_lines(text)
    for index, line in enumerate(lines):
        if _SECTION.fullmatch(line.strip()):
            caption = [line for line in lines[:index] if line.strip().lower() != "[tags]"]
            lyrics = [line for line in lines[index:] if line.strip().lower() != "[lyrics]"]
            return "\n".join(caption), {"lyrics": "\n".join(lyrics)}
    return text, {}


def with_caption(text: str, caption: str) -> str:
    """A caption file's text with another caption, and with the fields that it had."""
    tags = list(_TAG.finditer(text))
    if tags:
        pairs = zip(tags[::2], tags[1::2], strict=True)
        fields = [text[start.start() : end.end()] for start, end in pairs if start[2].lower() != "caption"]
        return "\n".join([f"<CAPTION>{caption}</CAPTION>", *fields])
    lyrics = dropwhile(lambda line: not _SECTION.fullmatch(line.strip()), clean_lines(text))
    return "\n".join([caption, *lyrics])


def _split_tagged(text: str) -> tuple[str, dict[str, str]]:
    """ai-toolkit's <CAPTION>...</CAPTION><LYRICS>...</LYRICS>. Text outside the tags belongs to the caption."""
    caption = []
    fields = {}
    position = 0
    tags = _TAG.finditer(text)
    for opening in tags:
        name = opening[2].lower()
        closing = next(tags, None)
        if opening[1] or closing is None or closing[0].lower() != f"</{name}>":
            raise ValueError(f"{opening[0]} has no partner")
        if name in fields:
            raise ValueError(f"{opening[0]} is there twice")
        fields[name] = text[opening.end() : closing.start()]
        caption.append(text[position : opening.start()])
        if name == "caption":
            caption.append(fields[name])
        position = closing.end()
    caption.append(text[position:])
    # The duration is measured from the file.
    known = {FIELDS[name]: value for name, value in fields.items() if name in FIELDS}
    return " ".join(filter(None, map(str.strip, caption))), known


def parse_fields(fields: Mapping[str, str]) -> tuple[dict[str, Any], list[str]]:
    """The values for `Song` that are known, and a clause for each that cannot be read."""
    values: dict[str, Any] = {}
    faults = []
    for field, written in fields.items():
        text = "\n".join(clean_lines(written)).replace("\xa0", " ").strip()  # as pasted from a web page
        if field == "lyrics" and text:
            values[field] = text
        elif text.lower() not in _UNKNOWN:
            parse, expected = _PARSERS[field]
            value = parse(text)
            if value:
                values[field] = value
            else:
                faults.append(f"{field} should be {expected}, not {reprlib.repr(text)}")
    return values, faults


def has_words(lyrics: str) -> bool:
    """Whether anything is sung. [Instrumental] and [Intro] are not."""
    return any(line.strip() and not re.fullmatch(r"\[[^\]]*\]", line.strip()) for line in lyrics.split("\n"))


def describe(song: Song) -> str:
    """Such as "lyrics, 120 BPM, E minor"."""
    parts = [
        "lyrics" if has_words(song.lyrics) else "",
        f"{song.bpm} BPM" if song.bpm else "",
        song.keyscale,
        f"{song.time_signature} beats" if song.time_signature else "",
        song.language,
    ]
    return ", ".join(filter(None, parts))


def _bpm(text: str) -> int | None:
    match = _BPM.fullmatch(text)
    bpm = round(float(match[1].replace(",", "."))) if match else 0
    return bpm if bpm in _BPM_RANGE else None


def _keyscale(text: str) -> str | None:
    """As ComfyUI spells it. "F♯m" is "F# minor", and "Bb" is "Bb major"."""
    match = _KEY.fullmatch(text)
    if match is None:
        return None
    root, accidental, mode = match.groups()
    accidental = _ACCIDENTALS.get(accidental.lower(), accidental)
    is_minor = mode == "m" or mode.lower().startswith("min")
    return f"{root.upper()}{accidental} {'minor' if is_minor else 'major'}"


def _time_signature(text: str) -> int | None:
    match = _TIME_SIGNATURE.fullmatch(text)
    return int(match[1]) if match else None


def _language(text: str) -> str | None:
    match = _LANGUAGE.fullmatch(text.lower())
    return match[1] if match else None


_PARSERS: dict[str, tuple[Callable[[str], object], str]] = {
    "bpm": (_bpm, f"a number from {_BPM_RANGE[0]} to {_BPM_RANGE[-1]}"),
    "keyscale": (_keyscale, 'a key such as "E minor"'),
    "time_signature": (_time_signature, "the beats in a bar, such as 4 or 6/8"),
    "language": (_language, 'a code such as "en"'),
}
