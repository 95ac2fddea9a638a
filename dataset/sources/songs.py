"""Finds an audio file's caption, lyrics and tempo in a table's row and in the files beside it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .. import limits
from ..captions.lines import normalise
from ..captions.songs import parse_fields, split_text
from ..items import Use
from .ledger import Ledger
from .listing import Listing, split_name
from .tables import Row, annotation_row
from .text import parse_json

# What follows the audio file's stem. These are ACE-Step 1.5's, ACE-Step's and SimpleTuner's.
CAPTION_ENDINGS = (".caption.txt", "_prompt.txt")
LYRICS_ENDINGS = (".lyrics.txt", "_lyrics.txt", ".lyrics")


@dataclass
class Description:
    """What has been found so far. Whatever is found first stays."""

    texts: tuple[str, ...] = ()  # captions
    fields: dict[str, Any] = field(default_factory=dict)  # of `Song`
    files: list[tuple[str, Use]] = field(default_factory=list)  # that gave any of it
    # Unless a table gave the caption: the text file that did, with all its text, or else the JSON file.
    caption_file: str | None = None
    written: str = ""
    annotations: tuple[Path, Row] | None = None


def describe_song(
    listing: Listing, name: str, row: Row | None, plain_files: Sequence[str], ledger: Ledger
) -> Description:
    """`plain_files` are those that would be a picture's caption, such as song.txt. They count last."""
    return _Reader(listing, name, ledger).read(row, plain_files)


class _Reader:
    def __init__(self, listing: Listing, name: str, ledger: Ledger) -> None:
        self._listing = listing
        self._stem, _ = split_name(name)
        self._ledger = ledger
        self._found = Description()

    def read(self, row: Row | None, plain_files: Sequence[str]) -> Description:
        if row:
            self._add(row.where, row.captions, dict(row.song))
        is_captioned_by_table = bool(self._found.texts)

        for file in self._files(LYRICS_ENDINGS):
            self._add_file(file, "lyrics file", (), {"lyrics": self._text(file)})
        for file in self._files((".json",)):
            self._add_annotations(file)
        for file in self._files(CAPTION_ENDINGS):
            self._add_file(file, "caption", (self._text(file),), {})
        for file in plain_files:
            self._add_plain(file, is_captioned_by_table)
        return self._found

    def _files(self, endings: Sequence[str]) -> list[str]:
        """a_lyrics.txt is not the lyrics of a.wav if it is the caption of a_lyrics.wav."""
        files = filter(None, (self._listing.find_file(self._stem, ending) for ending in endings))
        return [file for file in files if self._is_own(split_name(file)[0])]

    def _is_own(self, stem: str) -> bool:
        return self._listing.find_audio(stem) in ([], self._listing.find_audio(self._stem))

    def _text(self, file: str, max_bytes: int = limits.CAPTION_BYTES) -> str:
        return self._ledger.read(self._listing.folder / file, self._listing.display_name(file), max_bytes)

    def _add_annotations(self, file: str) -> None:
        where = str(self._listing.folder / file)
        document = parse_json(self._text(file, limits.SETTINGS_BYTES), where)
        annotations = annotation_row(document, where)
        if annotations is None:  # another program's
            return
        row, unused = annotations
        if unused:
            self._ledger.notes.append(
                f"In the JSON files of {self._listing.name}, these keys are not used: {', '.join(unused)}."
            )
        if row.is_filled and not self._found.texts:
            self._found.annotations = self._listing.folder / file, row
        self._add_file(file, "caption", row.captions, dict(row.song))

    def _add_plain(self, file: str, is_captioned_by_table: bool) -> None:
        """To most trainers song.txt is the caption, and to ACE-Step 1.5 the lyrics."""
        text = self._text(file)
        caption, fields = self._split(self._listing.display_name(file), text)
        has_caption = bool(self._found.texts)
        is_copy = normalise(text) in map(normalise, self._found.texts)
        may_be_lyrics = has_caption and not (is_captioned_by_table or is_copy) and file.lower().endswith(".txt")
        if may_be_lyrics and caption == text and "lyrics" not in self._found.fields:
            self._ledger.notes.append(
                f"In {self._listing.name}, a song's .txt file is its lyrics where another file has its caption, "
                "as in ACE-Step 1.5."
            )
            self._add_file(file, "lyrics file", (), {"lyrics": text})
        else:
            self._add_file(file, "caption" if caption.strip() or not fields else "lyrics file", (text,), {})

    def _add_file(self, file: str, use: Use, texts: Sequence[str], fields: Mapping[str, str]) -> None:
        shown = self._listing.display_name(file)
        is_blank = not any(map(str.strip, (*texts, *fields.values())))
        if any(map(str.strip, texts)) and not (self._found.texts or self._found.annotations):
            self._found.caption_file = file
            self._found.written = texts[0]
        if self._add(shown, texts, fields) or is_blank:
            self._found.files.append((shown, use))
        else:
            self._ledger.leave_file(shown, "a table's row or another file already describes its audio file")

    def _add(self, where: str, texts: Sequence[str], fields: Mapping[str, str]) -> bool:
        """Whether any of this was new."""
        found = self._found
        parts = [self._split(where, text) for text in texts]
        written = {name: value for _, in_text in parts for name, value in in_text.items()}
        written |= {name: value for name, value in fields.items() if value.strip()}
        values, faults = parse_fields(written)
        self._ledger.warnings += [f"{where}: {fault}. It is left out." for fault in faults]

        before = found.texts, len(found.fields)
        found.texts = found.texts or tuple(caption for caption, _ in parts if caption.strip())
        found.fields = values | found.fields
        return before != (found.texts, len(found.fields)) or bool(faults)

    def _split(self, where: str, text: str) -> tuple[str, dict[str, str]]:
        try:
            return split_text(text)
        except ValueError as error:
            raise ValueError(f"In {where}, {error}.") from None
