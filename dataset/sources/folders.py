"""Finds the items in a folder that is laid out for any of the common trainers, or those that a table lists."""

import re
from dataclasses import dataclass
from pathlib import Path

from ..captions import normalise
from ..items import Dataset, Item, Skip
from ..media import pictures, video
from ..options import Options
from . import tables
from .companions import CompanionFolders, find_controls, find_mask, is_labelled_companion, read_caption
from .listing import Listing, Listings, fold, split_name
from .metadata import Metadata
from .roots import Roots

CAPTION_SUFFIXES = (".txt", ".caption")
# Captions, other trainers' caches and settings, and editors' sidecar files. Nobody expects them to be trained on,
# so they are not reported as skipped.
_IGNORED_SUFFIXES = {
    *CAPTION_SUFFIXES,
    *(".json", ".jsonl", ".csv", ".toml", ".yaml", ".npz", ".pt", ".safetensors", ".xmp", ".aae", ".md"),
}
_LIVE_PHOTO_STILLS = (".heic", ".jpg", ".jpeg")
# kohya's "20_ohwx man": up to 999 repeats, then class words with a letter in them. Not a year or a chapter "01_".
_KOHYA_FOLDER = re.compile(r"(?P<repeats>[1-9]\d{0,2})_(?P<class_words>.*[^\W\d_].*)")
_NOT_MEDIA = "it is no picture or video"


@dataclass(frozen=True)
class Layout:
    """What a dataset TOML may say about a folder, beyond `Options`."""

    caption_suffixes: tuple[str, ...] = CAPTION_SUFFIXES
    masks: Path | None = None
    controls: Path | None = None
    repeats_in_names: bool = True  # whether to read folder names such as "20_ohwx man"


def scan_folder(folder: Path, options: Options, layout: Layout, roots: Roots) -> Dataset:
    """Every picture and video in and below a folder."""
    companions = CompanionFolders(
        masks=(layout.masks,) if layout.masks else (),
        controls=(layout.controls,) if layout.controls else (),
    )
    scanner = _Scanner(options, layout, roots)
    scanner.add_folder(folder, options, companions)
    return scanner.dataset()


def scan_table(table: Path, options: Options, layout: Layout, roots: Roots) -> Dataset:
    """Only the files that a JSONL or CSV file lists."""
    companions = CompanionFolders(controls=(layout.controls,) if layout.controls else ())
    scanner = _Scanner(options, layout, roots)
    scanner.add_table(table, companions)
    return scanner.dataset()


class _Scanner:
    """Collects the items and the skipped files of one scan."""

    def __init__(self, base_options: Options, layout: Layout, roots: Roots) -> None:
        self._base_options = base_options
        self._layout = layout
        self._roots = roots
        self._listings = Listings(roots)
        self._metadata = Metadata(roots, self._listings)
        self._visited: set[Path] = set()
        self._items: list[Item] = []
        self._skipped: list[Skip] = []

    def dataset(self) -> Dataset:
        return Dataset(tuple(self._items), tuple(self._skipped))

    def add_table(self, table: Path, companions: CompanionFolders) -> None:
        self._skipped += self._metadata.read(table)
        for path in self._metadata.files:
            if _is_media(path.suffix.lower()):
                self._add_item(self._listings[path.parent], path.name, self._base_options, companions)
            else:
                self._skipped.append(Skip(self._roots.name(path), _NOT_MEDIA))

    def add_folder(self, folder: Path, options: Options, companions: CompanionFolders) -> None:
        """Add a folder's files, then its subfolders. `options` and `companions` are inherited from its parent."""
        resolved = folder.resolve()
        if resolved in self._visited:  # a link to a parent, or a second link to the same folder
            return
        self._visited.add(resolved)
        if self._layout.repeats_in_names:
            options = _kohya_options(folder, self._base_options) or options

        listing = self._listings[folder]
        self._skipped += listing.skipped
        for suffix in tables.SUFFIXES:
            table = listing.find_file("metadata", suffix)
            if table:
                self._skipped += self._metadata.read(folder / table)

        companions = companions.with_those_in(listing)
        for name in listing.files:
            self._add_file(listing, name, options, companions)
        for name in listing.subfolders:
            if folder / name not in companions:
                self.add_folder(folder / name, options, companions.for_subfolder(name, self._listings))

    def _add_file(self, listing: Listing, name: str, options: Options, companions: CompanionFolders) -> None:
        """Make a file an item, report it as skipped, or pass over it if it only accompanies another."""
        stem, suffix = split_name(name)
        if suffix in _IGNORED_SUFFIXES or suffix in self._layout.caption_suffixes:
            return
        if not _is_media(suffix):
            self._skip(listing, name, _why_unreadable(suffix))
        elif is_labelled_companion(stem) or self._metadata.is_control(listing.folder, name):
            return
        elif suffix == ".mov" and any(listing.find_file(stem, still) for still in _LIVE_PHOTO_STILLS):
            self._skip(listing, name, "it is the moving part of a Live Photo")
        else:
            self._add_item(listing, name, options, companions)

    def _add_item(self, listing: Listing, name: str, options: Options, companions: CompanionFolders) -> None:
        """Add a picture or video with its caption, mask and controls. A table's row wins over files beside it."""
        path = listing.folder / name
        stem, _ = split_name(name)
        record = self._metadata.get(path)

        if record and record.row.caption.strip():
            caption = record.row.caption
        else:
            caption = read_caption(listing, name, stem, self._layout.caption_suffixes)

        mask = find_mask(listing, name, stem, companions.masks, self._listings)

        if record and record.controls:
            controls = record.controls
        else:
            controls = find_controls(listing, stem, companions.controls, self._listings)

        if companions.controls and not controls:
            self._skip(listing, name, f"it has no control picture in {companions.controls[0].name}")
        else:
            self._items.append(Item(listing.display_name(name), path, normalise(caption), options, mask, controls))

    def _skip(self, listing: Listing, name: str, reason: str) -> None:
        self._skipped.append(Skip(listing.display_name(name), reason))


def _is_media(suffix: str) -> bool:
    return suffix in pictures.formats() or suffix in video.SUFFIXES


def _why_unreadable(suffix: str) -> str:
    if suffix in (".heic", ".heif"):
        return "HEIC needs the pillow-heif package in ComfyUI's Python, or convert it to JPEG"
    return _NOT_MEDIA


def _kohya_options(folder: Path, base: Options) -> Options | None:
    """`base` with the repeats and class words of a folder named like "20_ohwx man". None for any other name."""
    match = _KOHYA_FOLDER.fullmatch(folder.name)
    if match is None:
        return None
    is_from_camera = fold(folder.parent.name) == "dcim" or match["class_words"] in ("PANA", "FUJI")  # "101_PANA"
    if is_from_camera:
        return None
    return base.changed(
        str(folder),
        repeats=base.repeats * int(match["repeats"]),
        class_words=base.class_words or match["class_words"],
    )
