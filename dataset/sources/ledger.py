"""Keeps the books of one load, so that each file ends up either used, or listed with the reason why it is not."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..items import Dataset, Item, Skip
from ..options import CaptionLines
from .leftovers import why_unused
from .listing import Listings
from .roots import Roots
from .text import read_text

_SHOWN_CHARACTERS = 60
_WHAT_BECOMES_OF_LINES: dict[CaptionLines, str] = {
    "join": "All the lines make one caption",
    "first": "Only the first line is used",
    "each": "Each step takes one of the lines",
}


class Ledger:
    """Readers say what they use and what they leave on purpose. `close` finds all the other files."""

    def __init__(self, roots: Roots) -> None:
        self.roots = roots
        self.listings = Listings(roots)
        self.tables: list[str] = []
        self.warnings: list[str] = []
        self.notes: list[str] = []
        self.captions_with_lines: dict[str, CaptionLines] = {}  # by the item's name
        self._left_files: dict[str, Skip] = {}
        self._left_folders: dict[Path, Skip] = {}  # the skip's name is not used
        self._read_folders: set[Path] = set()
        self._covered: dict[Path, bool] = {}  # whether with all below it

    def read(self, path: Path | str, name: str, max_bytes: int) -> str:
        """The text of a file that messages know as `name`."""
        text = read_text(path, max_bytes)
        if text.is_western:
            line = next(line for line in text.content.split("\n") if not line.isascii())
            first = next(index for index, character in enumerate(line) if not character.isascii())
            shown = line[max(0, first - _SHOWN_CHARACTERS // 2) :][:_SHOWN_CHARACTERS].strip()
            advice = 'If that is garbled, save it as "UTF-8 with BOM".'
            self.warnings.append(f'{name} is read as Windows-1252: "{shown}". {advice}')
        return text.content

    def find(self, written: str, file: Path, beside: Path | None = None) -> Path:
        """The path that a table or a settings file means, also if that file came from another computer."""
        beside = beside or file.parent
        try:
            return self.roots.find(written, beside)
        except OSError:
            moved = self.roots.find_moved(written, beside)
            if moved is None:
                raise
        self.notes.append(f"{file.name} names {written}, which is taken to be {self.roots.name(moved)}.")
        return moved

    def cover(self, folder: Path, with_subfolders: bool = True) -> None:
        """Every file in this folder has to be accounted for."""
        self._covered[folder] = with_subfolders or self._covered.get(folder, False)

    def mark_read(self, folder: Path) -> None:
        """A reader has been through this folder, so no other reader's reason for leaving it holds."""
        self._read_folders.add(folder)

    def leave_file(self, name: str, reason: str, expected: bool = False) -> None:
        """The reason stands unless another reader uses the file."""
        self._left_files.setdefault(name, Skip(name, reason, expected))

    def leave_folder(self, folder: Path, reason: str, expected: bool = False) -> None:
        """The same, for the pictures and captions in a folder and below it."""
        self._left_folders.setdefault(folder, Skip("", reason, expected))

    def close(self, items: Sequence[Item]) -> Dataset:
        used = {item.name for item in items}
        used.update(name for item in items for name, _ in item.companions)
        used.update(self.tables)
        skipped = {skip.name: skip for skip in self._leftovers(used)}
        skipped |= {name: skip for name, skip in self._left_files.items() if name not in used}

        for lines, count in Counter(self.captions_with_lines.values()).items():
            self.notes.append(
                f"Captions with several lines: {count}. {_WHAT_BECOMES_OF_LINES[lines]}. "
                "Load Dataset's `caption_lines` chooses, unless a settings file does."
            )
        found = Dataset(
            tuple(items), tuple(skipped.values()), tuple(self.tables), tuple(self.warnings), tuple(self.notes)
        )
        return Dataset.join([found])

    def _leftovers(self, used: set[str]) -> Iterator[Skip]:
        visited: dict[Path, Path] = {}
        # What the readers went through comes first, so that of two ways to one folder theirs is the one that counts.
        for folder in self._read_folders:
            visited[folder.resolve()] = folder
        for folder, with_subfolders in self._covered.items():
            yield from self._leftovers_in(folder, with_subfolders, None, used, visited)

    def _leftovers_in(
        self, folder: Path, with_subfolders: bool, inherited: Skip | None, used: set[str], visited: dict[Path, Path]
    ) -> Iterator[Skip]:
        listing = self.listings[folder]
        if visited.setdefault(folder.resolve(), folder) != folder and folder not in self._read_folders:
            yield Skip(listing.name, "it is a second link to a folder", expected=True)
            return

        left = None if folder in self._read_folders else self._left_folders.get(folder, inherited)
        yield from listing.skipped
        for name in listing.files:
            if listing.display_name(name) not in used:
                yield why_unused(listing, name, left)
        if with_subfolders:
            for name in listing.subfolders:
                yield from self._leftovers_in(folder / name, True, left, used, visited)
