"""The items that release 0.1.0 found in a folder or a table. A folder's name alone decided its role."""

import re
from pathlib import Path

from .. import limits
from ..captions.lines import normalise
from ..items import Item
from ..options import Options
from ..sources.companions import CONTROL_LABEL, MASK_LABEL, CompanionFolders
from ..sources.kohya_folders import options_from_name
from ..sources.layout import Layout
from ..sources.ledger import Ledger
from ..sources.listing import Listing, fold, split_name
from ..sources.metadata import Metadata

_NEWER_SUFFIXES = (".jxl", ".qt", ".3g2", ".f4v", ".asf", ".vob", ".mod", ".m2ts", ".m2t", ".ts", ".ogv", ".mxf", ".dv")


class StrictLedger(Ledger):
    """That release read only UTF-8, and took paths as they were written."""

    def find(self, written: str, file: Path, beside: Path | None = None) -> Path:
        return self.roots.find(written, beside or file.parent)

    def read(self, path: Path | str, name: str, max_bytes: int) -> str:
        return Path(path).read_bytes()[:max_bytes].decode("utf-8-sig")


class Scanner:
    """Of the layout, only the caption suffixes, the masks, the controls and `kohya_names` count."""

    def __init__(self, base: Options, layout: Layout, ledger: Ledger) -> None:
        self._base = base
        self._layout = layout
        self._listings = ledger.listings
        self._read = ledger.read
        self._metadata = Metadata(ledger)
        self._visited: set[Path] = set()
        self._items: list[Item] = []

    def scan(self, source: Path) -> list[Item]:
        if source.is_dir():
            masks = (self._layout.masks,) if self._layout.masks else ()
            self._add_folder(source, self._base, CompanionFolders(masks, self._layout.controls))
        else:
            self._metadata.read(source)
            for path, _ in self._metadata.rows:
                self._add(
                    self._listings[path.parent], path.name, self._base, CompanionFolders((), self._layout.controls)
                )
        return self._items

    def _add_folder(self, folder: Path, options: Options, companions: CompanionFolders) -> None:
        if folder.resolve() in self._visited:
            return
        self._visited.add(folder.resolve())
        listing = self._listings[folder]
        if self._layout.kohya_names:
            options = options_from_name(folder, self._base) or options
        for table in filter(None, map(listing.find_file, ("metadata.jsonl", "metadata.csv"))):
            self._metadata.read(folder / table)

        if listing.files or len(listing.subfolders) > 1:
            masks = [folder / name for name in listing.subfolders if re.fullmatch("masks?", fold(name))]
            controls = [folder / name for name in listing.subfolders if re.fullmatch(r"controls?(_?\d)?", fold(name))]
            companions = CompanionFolders((*companions.masks, *masks), (*companions.controls, *controls))

        for name in listing.media:
            stem, suffix = split_name(name)
            is_companion = stem.lower().endswith((MASK_LABEL, CONTROL_LABEL)) or self._metadata.is_control(folder, name)
            is_live = suffix == ".mov" and any(listing.find_file(stem, still) for still in (".heic", ".jpg", ".jpeg"))
            if not (is_companion or is_live):
                self._add(listing, name, options, companions)
        for name in listing.subfolders:
            if folder / name not in companions:
                self._add_folder(folder / name, options, companions.for_subfolder(name, self._listings))

    def _add(self, listing: Listing, name: str, options: Options, companions: CompanionFolders) -> None:
        stem, suffix = split_name(name)
        record = self._metadata.get(listing, name)

        texts = list(record.row.captions) if record else []
        for file in listing.caption_files(name, self._layout.caption_suffixes):
            if not any(map(str.strip, texts)):
                texts = [self._read(listing.folder / file, file, limits.CAPTION_BYTES)]
        captions = tuple(filter(None, map(normalise, texts)))

        masks = [listing.find_picture(stem + MASK_LABEL)]
        masks += [self._listings[folder].find_picture(stem, name, f"{stem}_mask") for folder in companions.masks]
        mask = next(filter(None, masks), None)

        controls = record.controls if record and record.controls else self._controls(listing, stem, companions)
        if suffix not in _NEWER_SUFFIXES and (controls or not companions.controls):
            self._items.append(
                Item(listing.display_name(name), listing.folder / name, captions, options, mask, controls)
            )

    def _controls(self, listing: Listing, stem: str, companions: CompanionFolders) -> tuple[Path, ...]:
        labelled = listing.find_picture(stem + CONTROL_LABEL)
        if labelled:
            return (labelled,)
        controls = []
        for folder in dict.fromkeys(companions.controls):
            plain = self._listings[folder].find_picture(stem)
            controls += [plain] if plain else self._listings[folder].find_numbered_pictures(stem)
        return tuple(controls)
