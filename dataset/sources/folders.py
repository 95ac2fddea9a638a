"""Finds the items in a folder that is laid out for any of the common trainers, or those that a table lists."""

from pathlib import Path

from ..items import Item
from ..media.audio import is_audio
from ..options import Options
from . import kohya_folders
from .companions import CompanionFolders
from .layout import Layout
from .ledger import Ledger
from .listing import Listing, is_media
from .metadata import Metadata
from .samples import Samples
from .side_folders import SideFolders
from .tables import NoCaptions


def scan_folder(folder: Path, options: Options, layout: Layout, ledger: Ledger) -> list[Item]:
    """The pictures, videos and audio files in a folder and, if the layout says so, below it."""
    ledger.cover(folder)
    return _Scanner(options, layout, ledger).scan(folder)


def scan_table(table: Path, options: Options, layout: Layout, ledger: Ledger) -> list[Item]:
    """Only the files that a table lists."""
    metadata = Metadata(ledger)
    metadata.read(table, layout.table_rules)
    samples = Samples(layout, metadata, ledger)
    companions = _named_companions(layout, ledger)
    items = []
    for path, record in metadata.rows:
        ledger.cover(path.parent, with_subfolders=False)
        ledger.leave_folder(path.parent, f"{table.name} does not list it, or holds its caption")
        if is_media(path.suffix.lower()) or is_audio(path):
            items.append(samples.item(ledger.listings[path.parent], path.name, record, options, companions))
    return [item for item in items if item]


def _named_companions(layout: Layout, ledger: Ledger) -> CompanionFolders:
    companions = CompanionFolders((layout.masks,) if layout.masks else (), layout.controls)
    _cover(companions, ledger)
    return companions


def _cover(companions: CompanionFolders, ledger: Ledger) -> None:
    for kind, folders in (("masks", companions.masks), ("control pictures", companions.controls)):
        for folder in folders:
            ledger.cover(folder)
            ledger.leave_folder(folder, f"it is among the {kind}, but is not that of any picture that is trained on")


class _Scanner:
    """Collects the items of one folder and its subfolders."""

    def __init__(self, base_options: Options, layout: Layout, ledger: Ledger) -> None:
        self._base_options = base_options
        self._layout = layout
        self._ledger = ledger
        self._metadata = Metadata(ledger)
        self._samples = Samples(layout, self._metadata, ledger)
        self._side_folders = SideFolders(layout, self._metadata, ledger, self._read_tables)
        self._visited: set[Path] = set()
        self._searched_for_tables: set[Listing] = set()
        self._other_tables: list[NoCaptions] = []
        self._items: list[Item] = []

    def scan(self, folder: Path) -> list[Item]:
        self._add_folder(folder, self._base_options, _named_companions(self._layout, self._ledger))
        # With no captions from anywhere else, such a table was meant to hold them.
        if self._other_tables and not any(item.captions or item.options.class_words for item in self._items):
            raise self._other_tables[0]
        return self._items

    def _add_folder(self, folder: Path, options: Options, companions: CompanionFolders) -> None:
        """Add a folder's files, then its subfolders. `options` and `companions` are inherited from its parent."""
        resolved = folder.resolve()
        if resolved in self._visited:  # a link to a parent, or a second link to the same folder
            return
        self._visited.add(resolved)
        listing = self._ledger.listings[folder]
        if self._layout.kohya_names:
            if kohya_folders.is_project(listing, self._ledger):
                self._add_project(listing, companions)
                return
            options = kohya_folders.options_from_name(folder, self._base_options) or options

        self._read_tables(listing)
        subfolders: list[str] = []
        if self._layout.subfolders:
            companions, subfolders = self._side_folders.sort(listing, companions)
            _cover(companions, self._ledger)
        else:
            for name in listing.subfolders:
                self._ledger.leave_folder(
                    folder / name, f"with these settings {self._layout.reader} reads no subfolders"
                )

        self._items += self._samples.in_folder(listing, options, companions)
        for name in subfolders:
            self._add_folder(folder / name, options, companions.for_subfolder(name, self._ledger.listings))

    def _add_project(self, project: Listing, companions: CompanionFolders) -> None:
        for folder, options in kohya_folders.project_subsets(project, self._base_options, self._ledger):
            listing = self._ledger.listings[folder]
            self._read_tables(listing)
            for name in listing.subfolders:
                self._ledger.leave_folder(folder / name, "kohya reads no subfolders")
            self._items += self._samples.in_folder(listing, options, companions)

    def _read_tables(self, listing: Listing) -> None:
        if listing in self._searched_for_tables:
            return
        self._searched_for_tables.add(listing)
        for name in filter(None, map(listing.find_file, self._layout.tables)):
            try:
                self._metadata.read(listing.folder / name)
            except NoCaptions as error:
                self._ledger.leave_file(listing.display_name(name), error.reason)
                if not name.lower().endswith(".json"):  # which many other programs write
                    self._other_tables.append(error)
        if self._layout.tables and self._layout.audio and len(listing.audio_files) > len(listing.media):
            self._read_song_tables(listing)

    def _read_song_tables(self, listing: Listing) -> None:
        """Among audio files, ACE-Step 1.5 reads a CSV file of any name."""
        for name in listing.files:
            if name.lower().endswith(".csv") and name.lower() not in self._layout.tables:
                try:
                    self._metadata.read(listing.folder / name)
                except NoCaptions as error:
                    self._ledger.leave_file(listing.display_name(name), error.reason)
