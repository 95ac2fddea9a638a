"""Finds the items in a folder, laid out as any of the common trainers would have it."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from .. import limits
from ..captions import tidy
from ..items import Dataset, Item, Skip
from ..media import pictures, video
from ..options import Options
from . import tables
from .listing import Listing, fold, split
from .roots import Roots
from .text import read_text

_MASK_FOLDER = re.compile("masks?")
_CONTROL_FOLDER = re.compile(r"controls?(_?\d)?")
_LABELS = ("-masklabel", "-condlabel")
# Other trainers' caches and settings, and editors' side files: nobody expects these to be trained on.
_BYSTANDERS = {".json", ".jsonl", ".csv", ".toml", ".yaml", ".npz", ".pt", ".safetensors", ".xmp", ".aae", ".md"}


@dataclass(frozen=True)
class Layout:
    """What a dataset TOML may say about a folder, beyond `Options`."""

    caption_suffixes: tuple[str, ...] = (".txt", ".caption")
    masks: Path | None = None
    controls: Path | None = None
    repeats_in_names: bool = True


def is_media(suffix: str) -> bool:
    return suffix in pictures.formats() or suffix in video.SUFFIXES


def _kohya_name(folder: Path) -> tuple[int, str] | None:
    """The repeats and class words of `20_ohwx man`, but not of a year, a chapter `01_` or a camera's folder."""
    match = re.fullmatch(r"([1-9]\d{0,2})_(.*[^\W\d_].*)", folder.name)
    if not match or fold(folder.parent.name) == "dcim" or match[2] in ("PANA", "FUJI"):
        return None
    return int(match[1]), match[2]


class Finder:
    def __init__(self, roots: Roots, layout: Layout) -> None:
        self._roots, self._layout = roots, layout
        self._listing = cache(lambda folder: Listing(folder, roots))
        self._find = cache(roots.find)
        self._rows: dict[Path, tuple[tables.Row, tuple[Path, ...]]] = {}
        self._row_controls: set[Path] = set()
        self._visited: set[Path] = set()
        self._items: list[Item] = []
        self._skipped: list[Skip] = []

    def folder(self, folder: Path, options: Options) -> Dataset:
        """Everything in and below a folder."""
        masks, controls = ([path] if path else [] for path in (self._layout.masks, self._layout.controls))
        self._walk(folder, options, options, masks, controls)
        return self._result()

    def table(self, file: Path, options: Options) -> Dataset:
        """Just the files that a JSONL or CSV file lists."""
        self._read_table(file)
        controls = [self._layout.controls] if self._layout.controls else []
        for path in self._rows:
            if is_media(path.suffix.lower()):
                self._add(self._listing(path.parent), path.name, options, [], controls)
            else:
                self._skipped.append(Skip(self._roots.name(path), "it is no picture or video"))
        return self._result()

    def _result(self) -> Dataset:
        return Dataset(tuple(self._items), tuple(self._skipped))

    def _walk(self, folder: Path, base: Options, options: Options, masks: list[Path], controls: list[Path]) -> None:
        if (real := folder.resolve()) in self._visited:  # a link back up, or a second way here
            return
        self._visited.add(real)
        if self._layout.repeats_in_names and (named := _kohya_name(folder)):
            options = base.changed(
                str(folder), repeats=base.repeats * named[0], class_words=base.class_words or named[1]
            )
        listing = self._listing(folder)
        self._skipped += listing.refused
        for suffix in tables.SUFFIXES:
            if table := listing.named("metadata", suffix):
                self._read_table(folder / table)
        # Beside pictures or their folder, these hold companions. Alone, "masks" may be a dataset of masks.
        if listing.files or len(listing.folders) > 1:
            masks = masks + [folder / name for name in listing.folders if _MASK_FOLDER.fullmatch(fold(name))]
            controls = controls + [folder / name for name in listing.folders if _CONTROL_FOLDER.fullmatch(fold(name))]
        self._sort_files(listing, options, masks, list(dict.fromkeys(controls)))
        for name in listing.folders:
            if folder / name not in masks + controls:
                below = [[self._mirror(path, name) for path in paths] for paths in (masks, controls)]
                self._walk(folder / name, base, options, *below)

    def _mirror(self, companions: Path, name: str) -> Path:
        """A folder of masks or controls may repeat the pictures' subfolders, or hold everything itself."""
        return companions / name if name in self._listing(companions).folders else companions

    def _sort_files(self, listing: Listing, options: Options, masks: list[Path], controls: list[Path]) -> None:
        for name in listing.files:
            stem, suffix = split(name)
            reason = None
            if suffix in _BYSTANDERS or suffix in (*self._layout.caption_suffixes, ".txt", ".caption"):
                continue
            if suffix in (".heic", ".heif") and not is_media(suffix):
                reason = "HEIC needs the pillow-heif package in ComfyUI's Python, or convert it to JPEG"
            elif not is_media(suffix):
                reason = "it is no picture or video"
            elif stem.lower().endswith(_LABELS) or (self._row_controls and listing.folder / name in self._row_controls):
                continue
            elif suffix == ".mov" and any(listing.named(stem, still) for still in (".heic", ".jpg", ".jpeg")):
                reason = "it is the moving part of a Live Photo"
            if reason:
                self._skipped.append(Skip(listing.prefix + name, reason))
            else:
                self._add(listing, name, options, masks, controls)

    def _add(
        self, listing: Listing, name: str, options: Options, masks: Sequence[Path], controls: Sequence[Path]
    ) -> None:
        path, stem = listing.folder / name, split(name)[0]
        row, inputs = self._rows.get(path, (None, ())) if self._rows else (None, ())
        caption = row.caption if row and row.caption.strip() else self._caption(listing, name)
        found = (self._listing(folder).picture(stem, name, f"{stem}_mask") for folder in masks)
        mask = listing.picture(f"{stem}-masklabel") or next(filter(None, found), None)
        if not inputs and (label := listing.picture(f"{stem}-condlabel")):
            inputs = (label,)
        inputs = inputs or tuple(path for folder in controls for path in self._listing(folder).series(stem))
        if controls and not inputs:
            self._skipped.append(Skip(listing.prefix + name, f"it has no control picture in {controls[0].name}"))
        else:
            self._items.append(Item(listing.prefix + name, path, tidy(caption), options, mask, inputs))

    def _caption(self, listing: Listing, name: str) -> str:
        """From `photo.txt` or `photo.jpg.txt`."""
        for suffix in self._layout.caption_suffixes:
            for stem in (name, split(name)[0]):
                file = listing.named(stem, suffix)
                if file and (text := read_text(f"{listing.folder}{os.sep}{file}", limits.CAPTION_BYTES)).strip():
                    return text
        return ""

    def _read_table(self, file: Path) -> None:
        for row in tables.read_rows(file):
            try:
                path, *controls = (self._locate(text, file.parent) for text in (row.file, *row.controls))
            except FileNotFoundError as missing:
                self._skipped.append(Skip(row.file, f"{row.where} names {missing}, which is not there"))
                continue
            except (PermissionError, ValueError) as error:
                raise type(error)(f"{row.where}: {error}") from None
            self._row_controls.update(controls)
            earlier = self._rows.setdefault(path, (row, tuple(controls)))[0]
            if replace(earlier, where="", file="") != replace(row, where="", file=""):
                raise ValueError(f"{earlier.where} and {row.where} say different things about {row.file}. Keep one.")

    def _locate(self, text: str, beside: Path) -> Path:
        """A file that a table names, in any letter case."""
        folder, _, name = text.strip().replace("\\", "/").rpartition("/")
        try:
            listing = self._listing(self._find(folder, beside) if folder else beside)
        except (FileNotFoundError, NotADirectoryError):
            raise FileNotFoundError(text) from None
        if not (found := listing.named(name)):
            raise FileNotFoundError(text)
        return listing.folder / found
